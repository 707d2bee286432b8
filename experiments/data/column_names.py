"""What the names in a header mean."""

import re

import regex

SOURCE, TARGET = "source", "target"

# Each line is one meaning, and then its other spellings.
_NAMES = """
source src input original from
target tgt trg output translation translated reference ref to
arabic ar ara العربية
bengali bn ben বাংলা
bulgarian bg bul български
catalan ca cat català
chinese zh zho chi cmn mandarin 中文
croatian hr hrv hrvatski
czech cs ces cze čeština
danish da dan dansk
dutch nl nld dut nederlands
english en eng anglais englisch inglés inglese
esperanto eo epo
estonian et est eesti
finnish fi fin suomi
french fr fra fre français francais französisch francés francese
german de deu ger deutsch allemand alemán tedesco
greek el ell gre ελληνικά
hebrew he heb עברית
hindi hi hin हिन्दी
hungarian hu hun magyar
icelandic is isl íslenska
indonesian ind
irish ga gle gaeilge
italian it ita italiano italien italienisch
japanese ja jp jpn 日本語
korean ko kor 한국어
latin la lat
latvian lv lav latviešu
lithuanian lt lit lietuvių
malay ms msa
marathi mr mar मराठी
norwegian no nb nor nob norsk
persian fa fas pes farsi فارسی
polish pl pol polski
portuguese pt por português
romanian ro ron rum română
russian ru rus русский
serbian sr srp српски
slovak sk slk slovenčina
slovenian sl slv slovenščina
spanish es spa español espanol espagnol spanisch
swahili sw swa kiswahili
swedish sv swe svenska
tagalog tl tgl filipino
tamil ta tam தமிழ்
telugu te tel తెలుగు
thai th tha ไทย
turkish tr tur türkçe
ukrainian uk ukr українська
urdu ur urd اردو
vietnamese vi vie
welsh cy cym cymraeg
"""
_MEANINGS = {name: line.split()[0] for line in _NAMES.splitlines() for name in line.split()}
_FILLERS = {"text", "texts", "sentence", "sentences", "word", "words", "phrase", "phrases", ""}
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_LOCALE = re.compile(r"([a-z]{2,3})[-_](?:[A-Z]{2}|[A-Z][a-z]{3})")


def meaning_of(cell: str) -> str | None:
    """`source`, `target` or a language, if the cell is a column's name: `src_text`, `French`, `pt-BR`."""
    if cell.lstrip("# ").casefold() in ("text", "sentence"):
        return SOURCE
    words = _words(cell)
    if len(words) == 2 and _MEANINGS.get(words[0]) in (SOURCE, TARGET) and len(words[0]) > 4:
        return _MEANINGS[words[0]] if words[1] in _MEANINGS else None  # "source_en", "Target French"
    return _MEANINGS.get(words[0]) if len(words) == 1 else None


def names_language(cell: str) -> bool:
    """Whether the cell is surely a language. Codes such as `hi`, `no` and `it` are words too."""
    meaning = meaning_of(cell)
    return meaning == "english" or (meaning not in (None, SOURCE, TARGET) and len(_words(cell)[0]) > 3)


def could_be_name(cell: str) -> bool:
    """Whether the cell is at most two words, with no digit and none of a sentence's punctuation."""
    words = _words(cell)
    return len(words) <= 2 and all(map(_WORD.fullmatch, words))


def _words(cell: str) -> list[str]:
    cell = cell.lstrip("# ")
    if locale := _LOCALE.fullmatch(cell):
        cell = locale[1]
    cell = re.sub(r"(?<=[a-z])(?=[A-Z])|\(.*\)", " ", cell)
    return [word for word in re.split(r"[\s_/:-]+", cell.casefold()) if word not in _FILLERS]
