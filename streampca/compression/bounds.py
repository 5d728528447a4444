"""Limits on the error, and measuring it without rounding in one's own favour."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array

STRIP_VALUES = 2**17


@dataclass(frozen=True)
class Bound:
    value: float
    is_rmse: bool = False
    is_share: bool = False  # of the range of the finite values

    @classmethod
    def parse(cls, max_error: float | str | None, rmse: float | str | None) -> "Bound":
        if (max_error is None) == (rmse is None):
            raise InputError("Pass one of --max-error and --rmse, such as --max-error 0.1%.")
        option, given = ("--rmse", rmse) if max_error is None else ("--max-error", max_error)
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
        return cls(number / 100 if is_share else number, max_error is None and number > 0, is_share)

    def within(self, low: float, high: float) -> "Bound":
        """In the data's units."""
        if not self.is_share:
            return self
        half = (high - low) / 2 if isinstance(low, int) else high / 2 - low / 2
        value = min(self.value * half * 2, float(np.finfo(float).max))
        return Bound(value, self.is_rmse and value > 0)

    def holds(self, values: Array, restored: Array) -> Array:
        """For each value, as a largest error. NaN and infinities must come back as they were."""
        if values.dtype.kind != "f":
            return _distances(values, restored) <= min(math.floor(self.value), 2**64 - 1)
        if not self.value:
            bits = f"u{values.itemsize}"
            return values.view(bits) == restored.view(bits)
        is_close = np.abs(values - restored) < self.limit(values.dtype)
        return is_close if is_close.all() else is_close | _are_same(values, restored)

    def limit(self, dtype: np.dtype[Any]) -> float:
        """The bound, rounded down. A difference that rounds to less in this dtype is truly within it."""
        limit = dtype.type(min(self.value, float(np.finfo(dtype).max)))
        return float(np.nextafter(limit, 0, dtype=dtype) if float(limit) > self.value else limit)

    def relative_errors(self, values: Array, restored: Array) -> Array:
        """Over the bound, so that their squares stay in range. Not finite where only one of the two is."""
        if values.dtype.kind != "f":
            return _distances(values, restored) / (self.value or 1)
        errors = np.abs(np.subtract(values, restored, dtype=np.float64))
        errors /= self.value or 1
        if np.isnan(errors).any():
            np.copyto(errors, 0, where=_are_same(values, restored))
        return errors

    def allows(self, errors: "Errors") -> bool:
        return not errors.breaches and (not self.is_rmse or errors.squares <= errors.count)


@dataclass(frozen=True)
class Errors:
    """Of some decoded values, in units of the bound, or of 1 where that is 0."""

    count: int = 0  # of the finite values
    squares: float = 0
    worst: float = 0
    breaches: int = 0  # of a largest error, and values that should or should not be finite
    first_breach: int = 0  # its flat position

    @classmethod
    def of(cls, rows: Array, restored: Array, bound: Bound) -> "Errors":
        total, rows, restored = cls(), rows.reshape(-1), restored.reshape(-1)
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), STRIP_VALUES):
                values, found = (each[start : start + STRIP_VALUES] for each in (rows, restored))
                if plain := cls._of_plain(values, found, bound):
                    total = total.merge(plain)
                    continue
                errors = bound.relative_errors(values, found)
                wrong = ~(np.isfinite(errors) if bound.is_rmse else bound.holds(values, found))
                if breaches := np.count_nonzero(wrong):
                    errors[~np.isfinite(errors)] = 0
                count, squares = np.count_nonzero(np.isfinite(values)), float(np.vdot(errors, errors))
                first = start + int(wrong.argmax()) if breaches else 0
                total = total.merge(cls(int(count), squares, float(errors.max()), int(breaches), first))
        return total

    @classmethod
    def _of_plain(cls, values: Array, restored: Array, bound: Bound) -> "Errors | None":
        """The usual case, in few steps: finite floats of a moderate size, all within a largest error."""
        if bound.is_rmse or values.dtype.char not in "fd" or not 1e-15 < bound.value < 1e15:
            return None
        errors = values - restored
        if not (worst := float(np.maximum(errors.max(), -errors.min()))) < bound.limit(values.dtype):
            return None
        return cls(len(values), float(np.vdot(errors, errors)) / bound.value**2, worst / bound.value)

    def merge(self, other: "Errors") -> "Errors":
        return Errors(
            self.count + other.count,
            self.squares + other.squares,
            max(self.worst, other.worst),
            self.breaches + other.breaches,
            self.first_breach if self.breaches else other.first_breach,
        )

    def shifted(self, values: int) -> "Errors":
        return replace(self, first_breach=self.first_breach + values)

    def in_units(self, bound: Bound) -> dict[str, Any]:
        unit = bound.value or 1
        worst = self.worst * unit if self.breaches or bound.is_rmse else min(self.worst * unit, bound.value)
        return {"max_error": worst, "rmse": math.sqrt(self.squares / max(self.count, 1)) * unit}


def _distances(values: Array, restored: Array) -> Array:
    """Between integers, exactly."""
    own, other = (each.view(np.uint8) if each.dtype == bool else each for each in (values, restored))
    return (np.maximum(own, other) - np.minimum(own, other)).view(f"u{values.itemsize}")


def _are_same(values: Array, restored: Array) -> Array:
    return (values == restored) | (np.isnan(values) & np.isnan(restored))
