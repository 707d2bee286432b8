"""From files to arrays: sentence pairs, running text and digits.

Each `load_*` takes a settings object whose fields are the `data.*` keys. It reads the user's own
path, else a public data set by name, else a built-in sample.
"""

from glassgrad.experiments.data.digits import DigitData, Digits, DigitSettings, load_digits, read_digits
from glassgrad.experiments.data.pair_corpus import EncodedPairs, PairData, Sentences, encode_pairs, load_pairs
from glassgrad.experiments.data.pairs import Pair, Pairs, PairSettings, read_pairs
from glassgrad.experiments.data.text import TextData, TextSettings, load_text

__all__ = [
    "DigitData",
    "DigitSettings",
    "Digits",
    "EncodedPairs",
    "Pair",
    "PairData",
    "PairSettings",
    "Pairs",
    "Sentences",
    "TextData",
    "TextSettings",
    "encode_pairs",
    "load_digits",
    "load_pairs",
    "load_text",
    "read_digits",
    "read_pairs",
]
