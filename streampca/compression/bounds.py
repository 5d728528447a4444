"""Limits on the error, and measuring it without rounding in one's own favour."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array

STRIP_VALUES = 2**17
LARGEST_UINT64 = 2**64 - 1


@dataclass(frozen=True)
class Bound:
    """A limit on the error of each value, or on the root-mean-square error. 0 means lossless."""

    value: float
    is_rmse: bool = False
    is_share: bool = False  # whether `value` is a share of the range of the finite values

    @classmethod
    def parse(cls, max_error: float | str | None, rmse: float | str | None) -> "Bound":
        """Return the bound that one of the two options gives, as a number or as a share such as "0.1%"."""
        if (max_error is None) == (rmse is None):
            raise InputError("Pass one of --max-error and --rmse, such as --max-error 0.1%.")
        is_rmse = max_error is None
        option = "--rmse" if is_rmse else "--max-error"
        given = rmse if is_rmse else max_error

        text = given.strip() if isinstance(given, str) else given
        is_share = isinstance(text, str) and text.endswith("%")
        try:
            number = float(str(text)[:-1] if is_share else text)  # type: ignore[arg-type]
        except (ValueError, TypeError):
            number = math.nan
        if not 0 <= number < math.inf:
            raise InputError(
                f"{option} is {given!r}, but must be a number from 0 up, or a share such as 0.1%."
            )
        value = number / 100 if is_share else number
        return cls(value, is_rmse=is_rmse and number > 0, is_share=is_share)

    def within(self, low: float, high: float) -> "Bound":
        """Return this bound in the units of data that range from `low` to `high`."""
        if not self.is_share:
            return self
        # Integers subtract exactly. Floats are halved first, since their difference may overflow.
        half_range = (high - low) / 2 if isinstance(low, int) else high / 2 - low / 2
        value = min(self.value * half_range * 2, float(np.finfo(float).max))
        return Bound(value, is_rmse=self.is_rmse and value > 0)

    def holds(self, values: Array, restored: Array) -> Array:
        """Tell for each value whether it is restored within the bound, taken as a largest error.

        NaN and infinities must come back as they were.
        """
        if values.dtype.kind != "f":
            return _integer_distances(values, restored) <= min(math.floor(self.value), LARGEST_UINT64)
        if not self.value:
            bits = f"u{values.itemsize}"
            return values.view(bits) == restored.view(bits)
        is_close = np.abs(values - restored) < self.limit(values.dtype)
        return is_close if is_close.all() else is_close | _are_same(values, restored)

    def limit(self, dtype: np.dtype[Any]) -> float:
        """Return the bound, rounded down to `dtype`. A difference that rounds to less is truly within it."""
        limit = dtype.type(min(self.value, float(np.finfo(dtype).max)))
        if float(limit) > self.value:
            limit = np.nextafter(limit, 0, dtype=dtype)
        return float(limit)

    def relative_errors(self, values: Array, restored: Array) -> Array:
        """Return the errors divided by the bound, so that their squares stay in range.

        An error is not finite where only one of the value and its restoration is.
        """
        if values.dtype.kind != "f":
            return _integer_distances(values, restored) / (self.value or 1)
        errors = np.abs(np.subtract(values, restored, dtype=np.float64))
        errors /= self.value or 1
        if np.isnan(errors).any():
            np.copyto(errors, 0, where=_are_same(values, restored))
        return errors

    def allows(self, errors: "Errors") -> bool:
        """Tell whether `errors`, which were measured against this bound, keep to it."""
        if errors.breaches:
            return False
        return not self.is_rmse or errors.squares <= errors.count


@dataclass(frozen=True)
class Errors:
    """The errors of some decoded values, in units of the bound, or of 1 where the bound is 0."""

    count: int = 0  # the number of finite values
    squares: float = 0  # the sum of the squared errors
    worst: float = 0
    breaches: int = 0  # the values that exceed a largest error, or are wrongly finite or not finite
    first_breach: int = 0  # the flat position of the first of those

    @classmethod
    def of(cls, rows: Array, restored: Array, bound: Bound) -> "Errors":
        """Measure how far `restored` is from `rows`, in strips that stay in cache."""
        rows = rows.reshape(-1)
        restored = restored.reshape(-1)
        total = cls()
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), STRIP_VALUES):
                strip = slice(start, start + STRIP_VALUES)
                errors = cls._of_plain_strip(rows[strip], restored[strip], bound)
                if errors is None:
                    errors = cls._of_any_strip(rows[strip], restored[strip], bound, start)
                total = total.merge(errors)
        return total

    @classmethod
    def _of_plain_strip(cls, values: Array, restored: Array, bound: Bound) -> "Errors | None":
        """Measure the usual case in few steps, or return None if this is another.

        The usual case is finite floats of a moderate size, all within a largest error.
        """
        is_moderate = 1e-15 < bound.value < 1e15  # so squared errors stay in float32's range
        if bound.is_rmse or values.dtype.char not in "fd" or not is_moderate:
            return None
        errors = values - restored
        worst = float(np.maximum(errors.max(), -errors.min()))
        if not worst < bound.limit(values.dtype):  # NaN fails this test too
            return None
        squares = float(np.vdot(errors, errors))
        return cls(count=len(values), squares=squares / bound.value**2, worst=worst / bound.value)

    @classmethod
    def _of_any_strip(cls, values: Array, restored: Array, bound: Bound, start: int) -> "Errors":
        """Measure any values, the first of which is at the flat position `start`."""
        errors = bound.relative_errors(values, restored)
        is_breach = ~(np.isfinite(errors) if bound.is_rmse else bound.holds(values, restored))
        breaches = int(np.count_nonzero(is_breach))
        first_breach = 0
        if breaches:
            errors[~np.isfinite(errors)] = 0
            first_breach = start + int(is_breach.argmax())
        return cls(
            count=int(np.count_nonzero(np.isfinite(values))),
            squares=float(np.vdot(errors, errors)),
            worst=float(errors.max()),
            breaches=breaches,
            first_breach=first_breach,
        )

    def merge(self, other: "Errors") -> "Errors":
        """Return the errors of these values together with those of `other`, which come later."""
        return Errors(
            count=self.count + other.count,
            squares=self.squares + other.squares,
            worst=max(self.worst, other.worst),
            breaches=self.breaches + other.breaches,
            first_breach=self.first_breach if self.breaches else other.first_breach,
        )

    def shifted(self, values: int) -> "Errors":
        """Return these errors as they are when so many `values` come before them."""
        return replace(self, first_breach=self.first_breach + values)

    def in_units(self, bound: Bound) -> dict[str, float]:
        """Return the largest error and the root-mean-square error in the data's units."""
        unit = bound.value or 1
        worst = self.worst * unit
        if not (self.breaches or bound.is_rmse):
            worst = min(worst, bound.value)  # rounding must not suggest a breach where there is none
        return {"max_error": worst, "rmse": math.sqrt(self.squares / max(self.count, 1)) * unit}


def _integer_distances(values: Array, restored: Array) -> Array:
    """Return the exact distances between integers or booleans, as unsigned integers."""
    if values.dtype == bool:
        values = values.view(np.uint8)
    if restored.dtype == bool:
        restored = restored.view(np.uint8)
    return (np.maximum(values, restored) - np.minimum(values, restored)).view(f"u{values.itemsize}")


def _are_same(values: Array, restored: Array) -> Array:
    return (values == restored) | (np.isnan(values) & np.isnan(restored))
