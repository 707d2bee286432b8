"""The hash behind every random number. It uses operators only, so hand-written kernels compile it too."""

from typing import Any

BITS = 24  # of a draw: as many as a float32 holds exactly
STREAM_SPACING = 0x3C6EF35F  # odd and large, so that runs of positions that start so far apart rarely meet


def scramble(x: Any, first: Any, second: Any) -> Any:
    """Mix uint32 values with a key of two words, by rounds of multiplying and folding high bits down."""
    x = (x ^ first) * 0x9E3779B1
    x = (x ^ (x >> 16) ^ second) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)
