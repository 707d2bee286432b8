"""Elementary functions on float32 vectors, good to a few units in the last place. libm's don't vectorise."""

import math
from typing import Any

from glassgrad.plugins.backends.cpu.kernels.vectors import (
    cast,
    fabs,
    float32,
    fma,
    helper,
    int32,
    negate,
    reinterpret,
    rint,
    where,
)

inf, nan = math.inf, math.nan
LOG2_E = 1 / math.log(2)
LN2_HIGH = 355 / 512  # so few bits that multiplying by an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
ROUNDER = 1.5 * 2**23  # adding it leaves a whole number in the low bits
MANTISSA_BITS = 23
SQRT_HALF_BITS = 0x3F3504F3
ERF_SLOPE = 2 / math.sqrt(math.pi)


@helper
def exp(x: Any) -> Any:
    """`2ⁿ * exp(r)`, with `r` small enough for a short series."""
    x = where(x < -87.5, -87.5, where(x > 89.0, 89.0, x))
    shifted = fma(x, LOG2_E, ROUNDER)
    n = shifted - ROUNDER
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    # The series is doubled and the power halved, so that the ends of the range give 0 and infinity.
    tail = fma(fma(fma(r, 2 / 5040, 2 / 720), r, 2 / 120), r, 2 / 24)
    series = fma(fma(fma(fma(tail, r, 2 / 6), r, 1.0), r, 2.0), r, 2.0)
    return series * reinterpret((reinterpret(shifted, int32) + 126) << MANTISSA_BITS, float32)


@helper
def log(x: Any) -> Any:
    """`n log 2 + log m`, with `m` near 1, where `log m = 2 atanh((m - 1) / (m + 1))`."""
    bits = reinterpret(x, int32)
    exponent = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    m = reinterpret(bits - (exponent << MANTISSA_BITS), float32)
    s = (m - 1.0) / (m + 1.0)
    s2, n = s * s, cast(exponent, float32)
    series = s * fma(fma(fma(fma(s2, 2 / 9, 2 / 7), s2, 2 / 5), s2, 2 / 3), s2, 2.0)
    result = fma(n, LN2_HIGH, fma(n, LN2_LOW, series))
    return where(x < 0.0, nan, where(x == 0.0, -inf, where(x < inf, result, x)))


@helper
def tanh(x: Any) -> Any:
    """From `exp`; near zero, where that would cancel, from the series."""
    x2 = x * x
    tail = fma(fma(x2, -1382 / 155925, 62 / 2835), x2, -17 / 315)
    near = x * fma(fma(fma(tail, x2, 2 / 15), x2, -1 / 3), x2, 1.0)
    return where(x2 < 0.16, near, 1.0 - 2.0 / (exp(x + x) + 1.0))


@helper
def erf(x: Any) -> Any:
    """Abramowitz and Stegun's formula 7.1.26; near zero, the series."""
    x2 = x * x
    tail = fma(fma(x2, -1 / 1320, 1 / 216), x2, -1 / 42)
    near = x * ERF_SLOPE * fma(fma(fma(tail, x2, 1 / 10), x2, -1 / 3), x2, 1.0)
    t = 1.0 / fma(fabs(x), 0.3275911, 1.0)
    fit = fma(fma(fma(fma(t, 1.061405429, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592)
    far = 1.0 - t * fit * exp(negate(x2))
    return where(x2 < 0.25, near, where(x < 0.0, negate(far), far))


@helper
def remainder(a: Any, b: Any) -> Any:
    """Python's `%`, which has the sign of `b`."""
    rest = a % b
    return where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


@helper
def floor_divide_integers(a: Any, b: Any) -> Any:
    """Python's `//`."""
    return (a - remainder(a, b)) / b


@helper
def floor_divide_floats(a: Any, b: Any) -> Any:
    """Python's `//`, which agrees with its `%` where `floor(a / b)` may not."""
    return where(b == 0.0, a / b, rint(floor_divide_integers(a, b)))
