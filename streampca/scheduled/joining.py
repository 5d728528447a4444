"""Merging the summaries of a state's rows."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streampca.core.errors import InputError
from streampca.models.summary import Summary, joint_mask


def join(parts: Iterable[tuple[str, Summary | None]]) -> Summary | None:
    """Return the summary of the rows of these named summaries, as one fit would see them."""
    total = None
    total_name = ""
    for name, part in parts:
        if part is None:
            continue
        if total is None:
            total = part
            total_name = name
            continue

        outline = replace(
            total,
            present=joint_mask([(total_name, total), (name, part)]),
            tolerance=max(total.tolerance, part.tolerance),
            absent_chunks=total.absent_chunks + part.absent_chunks,
        )
        total = outline.with_rows_of([total, part])
    return total


def fold(old: Summary | None, new: Summary | None) -> Summary | None:
    """Return the summary of a state's rows and new ones. The new ones may not make the old ones drop out."""
    if old and new and old.factor:
        count = np.count_nonzero(new.mask & ~old.mask)
        if count:
            raise InputError(
                f"The new input has values in {count} features that the state lacks in every row, so none of "
                f"its {old.n_samples} rows would count. Mask those features, or start a new state."
            )
    return join([("the state", old), ("the new input", new)])
