"""The number types, with the precision and range of each."""

from dataclasses import dataclass
from typing import Literal

DType = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "int8", "int32"]


@dataclass(frozen=True)
class NumberFormat:
    size: int
    stored_bits: int  # mantissa bits in memory
    multiplied_bits: int  # mantissa bits that reach the multiplier
    exact_up_to: int  # every whole number up to this is held exactly
    since_capability: int = 0  # the first compute capability that has the type, as 80 for 8.0

    @property
    def is_integer(self) -> bool:
        return self.stored_bits == 0

    @property
    def roundoff(self) -> float:
        return 2.0 ** -(self.stored_bits + 1)

    @property
    def sum_roundoff(self) -> float:
        """The unit roundoff of sums, which use fp32 unless the type is fp64."""
        return 2.0**-53 if self.size == 8 else 2.0**-24

    @property
    def operand_error(self) -> float:
        """The relative error of an operand. TF32 may truncate its operands instead of rounding them."""
        return 2.0**-self.multiplied_bits if self.multiplied_bits < self.stored_bits else 0.0

    @property
    def poison(self) -> int:
        """The byte that fills outputs before a call. It gives a NaN, or an integer that no result can be."""
        return 0x80 if self.is_integer else 0xFF


FORMATS: dict[DType, NumberFormat] = {
    "fp64": NumberFormat(8, 52, 52, 2**30),  # capped by the integer kernel's 32-bit sums
    "fp32": NumberFormat(4, 23, 23, 2**24),
    "tf32": NumberFormat(4, 23, 10, 2**24, since_capability=80),
    "fp16": NumberFormat(2, 10, 10, 2048),
    "bf16": NumberFormat(2, 7, 7, 256, since_capability=80),
    "int8": NumberFormat(1, 0, 0, 127, since_capability=61),
    "int32": NumberFormat(4, 0, 0, 2**30),
}
