"""Functions that are no instruction, as formulas. None uses libm.

They are meant for binary64, from which a float32 result is then all but always the nearest.
"""

import math
from collections.abc import Sequence

from samesum.torch._portable.formula import (
    Term,
    Value,
    copysign,
    equal,
    exp,
    floor,
    fma,
    fmod,
    log,
    log1p,
    maximum,
    minimum,
    nearest,
    select,
    sqrt,
    value,
)

LN2 = 0.6931471805599453
LN10 = 2.302585092994046
ROOT_OF_PI = 1.772453850905516


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """From the highest power down."""
    result = fma(coefficients[0], x, coefficients[1])
    for coefficient in coefficients[2:]:
        result = fma(result, x, coefficient)
    return result


def is_nan(x: Term) -> Value:
    return 1 - equal(x, x)


def is_odd(x: Value) -> Value:
    return equal(x - 2 * floor(x * 0.5), 1)


def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


def ceil(x: Value) -> Value:
    return -floor(-x)


def trunc(x: Value) -> Value:
    return copysign(floor(abs(x)), x)


def clamp(x: Term, low: "Term | None" = None, high: "Term | None" = None) -> Value:
    x = x if low is None else maximum(x, low)
    return value(x) if high is None else minimum(x, high)


def sigmoid(x: Value) -> Value:
    e = exp(-abs(x))
    return select(x >= 0, 1, e) / (1 + e)


def softplus(x: Value) -> Value:
    return select(x <= 0, 0, x) + log1p(exp(-abs(x)))


def expm1(x: Value) -> Value:
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(15, 0, -1)])
    return select(abs(x) < 0.5, series, exp(x) - 1)


def logarithm(x: Value, of_base: float) -> Value:
    """A power of the base gives a whole number."""
    y = log(x) / of_base
    return select(abs(y - nearest(y)) <= abs(y) * 2.0**-51, nearest(y), y)


def power(x: Value, y: Value) -> Value:
    size, whole = abs(x), equal(floor(y), y)
    # Small whole exponents go by squaring, which is exact wherever the result fits.
    product: Term = 1
    square, left = size, abs(y)
    for _ in range(6):
        half = floor(left * 0.5)
        product = select(left - 2 * half, product * square, product)
        square, left = square * square, half
    by_squares = select(y < 0, 1 / product, product)
    result = select(
        whole & equal(left, 0), by_squares, select(equal(size, 1), 1, exp(y * log(size)))
    )
    result = select(is_odd(y), copysign(result, x), result)
    return select((x < 0) & (x > -math.inf) & (1 - whole), math.nan, result)


def sine_of_quarters(quarters: Value, rest: Value) -> Value:
    """sin(quarters * pi / 2 + rest), for a whole number of quarters and a rest within pi / 4."""
    terms = 9 if rest.wide else 6
    square = rest * rest
    sine, cosine = (
        polynomial(
            square, [(-1) ** n / math.factorial(2 * n + odd) for n in reversed(range(terms))]
        )
        for odd in (1, 0)
    )
    size = select(is_odd(quarters), cosine, rest * sine)
    return select(is_odd(floor(quarters * 0.5)), -size, size)


def _in_quarters(x: Value) -> tuple[Value, Value]:
    # From 2^50 on, the result is only the same everywhere, and no longer near the true one.
    x = fmod(x, 2.0**48 * 2 * math.pi)
    quarters = nearest(x * (2 / math.pi))
    rest = x
    for part in (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33):
        rest = fma(quarters, -part, rest)
    return quarters, select(quarters, rest, x)


def sin(x: Value) -> Value:
    return sine_of_quarters(*_in_quarters(x))


def cos(x: Value) -> Value:
    quarters, rest = _in_quarters(x)
    return sine_of_quarters(quarters + 1, rest)


def sine_of_turns(turns: Value, quarters_ahead: int = 0) -> Value:
    quarters = nearest(turns * 4)
    return sine_of_quarters(quarters + quarters_ahead, fma(turns, 4, -quarters) * (math.pi / 2))


def atan2(y: Value, x: Value) -> Value:
    low, high = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    ratio = select(equal(low, high), high > 0, low / high)
    # Each halving of the angle makes the series shorter.
    for _ in range(2):
        ratio = ratio / (1 + sqrt(fma(ratio, ratio, 1)))
    series = [4 * (-1) ** n / (2 * n + 1) for n in range(11, -1, -1)]
    angle = ratio * polynomial(ratio * ratio, series)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return copysign(select(copysign(1, x) < 0, math.pi - angle, angle), y)


def hypot(a: Value, b: Value) -> Value:
    low, high = minimum(abs(a), abs(b)), maximum(abs(a), abs(b))
    ratio = select(equal(high, 0), 0, low / high)
    infinite = equal(abs(a), math.inf) + equal(abs(b), math.inf)
    return select(infinite, math.inf, high * sqrt(fma(ratio, ratio, 1)))


# Both are Chebyshev fits. The first is of exp(a^2) erfc(a) / t in 2 t - 1, with
# t = 1 / (1 + a / 4), within 1e-16. The second is of erfinv(x) / x in
# (sqrt(4 - log(1 - x^2)) - 4.25) / 2.25, within 3e-10.
# fmt: off
_TAIL = [
    -1.6516575077387295e-09, -1.8653879308400515e-09, 2.6267339789988347e-08,
    2.3285660796387453e-08, -2.0672114861139833e-07, -3.611451496371807e-07,
    1.1708578318056557e-06, 4.718490413925905e-06, -9.078559732977506e-07,
    -4.4204463322589915e-05, -0.00011376336612737115, 7.024001207211901e-05,
    0.001528013938474605, 0.006592513293921552, 0.01909537872551113, 0.04350273431311044,
    0.08271289696957836, 0.13521345782820018, 0.1933021755663078, 0.2441371822702216,
    0.27399891525012277,
]
_INVERSE = [
    -0.06017209643333606, 0.08569981466239997, 0.3714830849900934, -0.5999770989323485,
    -0.9113982209500238, 1.7810141768424514, 1.035675840421892, -2.8565397880544765,
    -0.3593555883640979, 2.608905083249752, -0.2558710346819985, -1.3826925969143542,
    0.12374271042020989, 0.6160209525063516, 0.02026524147179439, -0.37813835914984834,
    0.18980904435299728, -0.009460174300377298, -0.07534263392411505, 0.1364144924773171,
    -0.15116358683929546, 0.11465486920987408, -0.05881195014628016, 0.008395897864206517,
    0.03071601206361587, -0.06521646155628712, 0.10834617353085349, -0.1803070925617958,
    2.5721279810698015, 3.5875041873116698,
]
# fmt: on


def _tail(size: Value) -> Value:
    a = minimum(size, 28)
    t = 1 / fma(a, 0.25, 1)
    return exp(-(a * a)) * (t * polynomial(fma(t, 2, -1), _TAIL))


def erfc(x: Value) -> Value:
    tail = _tail(abs(x))
    return select(x < 0, 2 - tail, tail)


def erf(x: Value) -> Value:
    series = [
        2 / ROOT_OF_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11, -1, -1)
    ]
    return select(abs(x) < 0.5, x * polynomial(x * x, series), copysign(1 - _tail(abs(x)), x))


def erfinv(x: Value) -> Value:
    along = (sqrt(4 - log((1 - x) * (1 + x))) - 4.25) / 2.25
    return x * select(equal(abs(x), 1), math.inf, polynomial(along, _INVERSE))


# Stirling's series have these, and hold from 10 on.
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]
_STEPS = 10


def lgamma(x: Value) -> Value:
    z = select(x < 0, 1 - x, x)
    product = z
    for step in range(1, _STEPS):
        product = product * (z + step)
    product, z = select(z < _STEPS, product, 1), select(z < _STEPS, z + _STEPS, z)
    series = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)][::-1]
    y = (
        (z - 0.5) * log(z)
        - z
        + 0.9189385332046728
        + polynomial(1 / (z * z), series) / z
        - log(product)
    )
    y = select(x < 0, log(math.pi / abs(sine_of_turns(x * 0.5))) - y, y)
    return select(equal(abs(x), math.inf), math.inf, select(equal(x, 1) + equal(x, 2), 0, y))


def digamma(x: Value) -> Value:
    z = select(x < 0, 1 - x, x)
    passed = 1 / z
    for step in range(1, _STEPS):
        passed = passed + 1 / (z + step)
    z = z + _STEPS
    series = [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)][::-1]
    y = log(z) - 0.5 / z - polynomial(1 / (z * z), [*series, 0]) - passed
    mirrored = y - math.pi * sine_of_turns(x * 0.5, 1) / sine_of_turns(x * 0.5)
    return select(x < 0, select(equal(floor(x), x), math.nan, mirrored), y)


def trigamma(x: Value) -> Value:
    z = select(x < 0, 1 - x, x)
    passed = 1 / (z * z)
    for step in range(1, _STEPS):
        moved = z + step
        passed = passed + 1 / (moved * moved)
    inverse = 1 / (z + _STEPS)
    y = passed + inverse * (0.5 * inverse + polynomial(inverse * inverse, [*_BERNOULLI[::-1], 1]))
    ratio = math.pi / sine_of_turns(x * 0.5)
    return select(x < 0, ratio * ratio - y, y)
