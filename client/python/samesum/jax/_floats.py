"""IEEE 754 addition and division, on the bits of floats, in integer arithmetic.

XLA flushes subnormals, fuses a product into the sum that follows, and turns a division into a
product. It can do none of that to integers, on any device.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

GUARD = 3  # Bits below a significand's last. The lowest is set if anything below it was.


@dataclass(frozen=True)
class Format:
    width: int
    fraction: int

    def word(self, value: Any) -> Array:
        return jnp.asarray(value, jnp.uint64 if self.width == 64 else jnp.uint32)

    @property
    def negative_zero(self) -> Array:
        """Adding it changes no bit, so it pads a tree."""
        return self.word(1 << (self.width - 1))

    @property
    def infinity(self) -> Array:
        return self.word((1 << (self.width - 1)) - (1 << self.fraction))

    @property
    def nan(self) -> Array:
        return self.infinity | (1 << (self.fraction - 1))

    def _unpack(self, magnitude: Array) -> tuple[Array, Array]:
        """The exponent, at least 1, and the significand."""
        exponent = jnp.maximum(magnitude >> self.fraction, 1)
        return exponent, magnitude - ((exponent - 1) << self.fraction)

    def _shift_right(self, value: Array, by: Array) -> Array:
        by = jnp.minimum(by, self.width - 1)
        shifted = value >> by
        return shifted | self.word((shifted << by) != value)

    def _round(self, exponent: Array, significand: Array) -> Array:
        """The magnitude nearest to a significand that has GUARD bits and any leading bit."""
        exponent = exponent.astype(jnp.int32)
        excess = self.width - 1 - self.fraction - GUARD - lax.clz(significand).astype(jnp.int32)
        shift = jnp.maximum(excess, 1 - exponent)
        left, right = self.word(jnp.maximum(-shift, 0)), self.word(jnp.maximum(shift, 0))
        placed = self._shift_right(significand << jnp.minimum(left, self.width - 1), right)
        rounded = (placed + 3 + ((placed >> GUARD) & 1)) >> GUARD
        # The leading bit, and any carry, add themselves to the exponent.
        magnitude = (self.word(exponent + shift - 1) << self.fraction) + rounded
        return jnp.where(significand == 0, 0, jnp.minimum(magnitude, self.infinity))

    def add(self, a: Array, b: Array) -> Array:
        sign, mask = self.negative_zero, ~self.negative_zero
        large, small = jnp.maximum(a & mask, b & mask), jnp.minimum(a & mask, b & mask)
        opposed = ((a ^ b) & sign) != 0
        (exponent, upper), (lower_exponent, lower) = self._unpack(large), self._unpack(small)
        lower = self._shift_right(lower << GUARD, exponent - lower_exponent)
        magnitude = self._round(exponent, (upper << GUARD) + jnp.where(opposed, -lower, lower))
        magnitude = jnp.where(large == self.infinity, large, magnitude)
        larger = jnp.where(large == small, a & b, jnp.where((a & mask) == large, a, b))
        invalid = (large > self.infinity) | (opposed & (small == self.infinity))
        return jnp.where(invalid, self.nan, (larger & sign) | magnitude)

    def divide(self, a: Array, divisor: int) -> Array:
        if not 1 <= divisor <= 2**24:
            raise ValueError(f"a mean is over 1 to 2^24 values, not {divisor}")
        magnitude = a & ~self.negative_zero
        exponent, significand = self._unpack(magnitude)
        extra = divisor.bit_length()
        quotient, rest = significand // divisor, significand % divisor
        left = GUARD + extra
        while left:
            bits = min(left, self.width - extra)
            quotient = (quotient << bits) | ((rest << bits) // divisor)
            rest = (rest << bits) % divisor
            left -= bits
        result = self._round(exponent.astype(jnp.int32) - extra, quotient | self.word(rest != 0))
        result = jnp.where(magnitude == self.infinity, magnitude, result) | (a & self.negative_zero)
        return jnp.where(magnitude > self.infinity, self.nan, result)

    def tree(self, leaves: Array) -> Array:
        """Over the first axis."""
        if len(leaves) == 1:
            return jnp.where((leaves[0] & ~self.negative_zero) > self.infinity, self.nan, leaves[0])

        # Each level is kept whole, or XLA would compute it anew for each use in the next.
        while len(leaves) > 1:
            pairs = len(leaves) // 2
            sums = self.add(leaves[0 : 2 * pairs : 2], leaves[1 : 2 * pairs : 2])
            leaves = lax.optimization_barrier(jnp.concatenate([sums, leaves[2 * pairs :]]))
        return leaves[0]


SINGLE, DOUBLE = Format(32, 23), Format(64, 52)


def format_for(dtype: Any) -> Format:
    """That in which a tree over such leaves is added."""
    if dtype not in (jnp.float64, jnp.float32, jnp.float16, jnp.bfloat16):
        raise TypeError(f"samesum adds float64, float32, float16 and bfloat16, not {dtype}")
    return DOUBLE if dtype == jnp.float64 else SINGLE


def widen(values: Array) -> Array:
    if values.dtype == jnp.bfloat16:
        return lax.bitcast_convert_type(values, jnp.uint16).astype(jnp.uint32) << 16
    if values.dtype == jnp.float16:
        # By way of its bits, or XLA might skip the rounding that made it a float16.
        half = lax.bitcast_convert_type(values, jnp.uint16)
        values = lax.bitcast_convert_type(lax.optimization_barrier(half), jnp.float16).astype(
            jnp.float32
        )
    return lax.bitcast_convert_type(values, format_for(values.dtype).word(0).dtype)


def narrow(bits: Array, dtype: Any) -> Array:
    if dtype == jnp.bfloat16:
        upper = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return lax.bitcast_convert_type(upper.astype(jnp.uint16), dtype)
    # No subnormal float32 is anything but zero as a float16.
    return lax.bitcast_convert_type(bits, jnp.float32 if dtype == jnp.float16 else dtype).astype(
        dtype
    )
