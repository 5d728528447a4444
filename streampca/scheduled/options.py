"""The options of a step that takes in rows: `update`, and `encode` with --append or --sync."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streampca.core.errors import CheckError, InputError
from streampca.core.files import AnyPath
from streampca.dataset.keys import NO_KEY, parse_key
from streampca.dataset.layout import Layout
from streampca.readers.listing import list_inputs
from streampca.stores.ledger import Ledger

DEFAULT_MAX_SHRINK = "50%"


@dataclass(frozen=True)
class IntakeOptions:
    """Which rows a run takes in, and which it may remove."""

    sync: bool
    key: tuple[str, ...] | None  # the names in --key
    accepted_files: frozenset[str]  # the resolved paths in --accept
    accepts_all: bool  # by accept=True
    max_shrink: float  # the share of its rows that a mirror may lose in one run

    @classmethod
    def parse(
        cls, sync: bool, key: str | Sequence[str] | None, accept: Any, max_shrink: str | float | None
    ) -> "IntakeOptions":
        """Check the options as the user gave them, and return them normalised."""
        if max_shrink is not None and not sync:
            raise InputError("--max-shrink limits what --sync removes. Add --sync, or leave it out.")
        items = list_inputs(accept) if accept and accept is not True else []
        if not all(isinstance(item, AnyPath) for item in items):
            raise InputError("accept takes paths. For a Python object, pass accept=True.")
        return cls(
            sync=bool(sync),
            key=parse_key(key),
            accepted_files=frozenset(str(item.resolve()) for item in items),
            accepts_all=accept is True,
            max_shrink=_parse_share(DEFAULT_MAX_SHRINK if max_shrink is None else max_shrink),
        )

    def accepts(self, path: AnyPath | None) -> bool:
        """Tell whether the user has said that this input's rows are new and good."""
        if self.accepts_all or not self.accepted_files or path is None:
            return self.accepts_all
        return str(path.resolve()) in self.accepted_files

    def usable(self, ledger: Ledger, layout: Layout) -> Ledger:
        """Return `ledger`, unless it tells rows by another key. Then a mirror starts afresh."""
        if self.key is None or ledger.key is None:
            return ledger
        dimension = layout.dimension_names()[layout.sample_axis]
        before = sorted(label.name or dimension for label in ledger.key)
        if before == sorted(self.key):
            return ledger
        if self.sync:
            return Ledger(rejected=ledger.rejected, groups=ledger.groups, next_number=ledger.next_number)
        raise InputError(
            f"This store tells its rows by --key {','.join(before) or NO_KEY}. Pass the same. To change the "
            "key, pass --sync too, which reads all inputs again."
        )

    def check_shrink(self, rows_before: int, rows_after: int) -> None:
        """Refuse to mirror inputs that look like a listing which is still being written."""
        if not rows_after:
            raise InputError("The inputs have 0 rows, so nothing would be left. Check them.")
        if rows_after < (1 - self.max_shrink) * rows_before:
            raise CheckError(
                f"The inputs give {rows_after} rows, where the store has {rows_before}. That is a loss of "
                f"more than --max-shrink {100 * self.max_shrink:g}%, so nothing was published. If they are "
                "still being written, run this again later. Otherwise raise the limit.",
                rows_before=rows_before,
                rows_after=rows_after,
            )


def accept_option(label: str, member: str) -> str:
    """Return the option that accepts an input, ready to paste. Its `label` ends with its `member`."""
    return f"--accept {shlex.quote(label.removesuffix(member))}"


def _parse_share(given: str | float) -> float:
    """Return --max-shrink, such as 0.5 or "50%", as a number from 0 to 1."""
    text = str(given).strip()
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        share = math.nan
    if text.endswith("%"):
        share /= 100
    if not 0 <= share <= 1:
        raise InputError(f"--max-shrink is {given!r}, but must be a share such as 50%.")
    return share
