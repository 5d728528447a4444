"""Telling from a listing alone which inputs a store knows as they are."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.readers.stamps import stamps_of_items
from streampca.scheduled.options import IntakeOptions
from streampca.stores.ledger import Ledger, LedgerEntry

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class Listing:
    """A run's inputs, sorted by whether their stamps vouch for them."""

    files: dict[str, AnyPath]  # all that are paths, in their order, by their resolved names
    unvouched: list[Any]  # the items that must be read
    entries: list[LedgerEntry]  # of the others


def vouch(items: list[Any], ledger: Ledger, asked: str, options: IntakeOptions) -> Listing:
    names = [str(item.resolve()) if isinstance(item, AnyPath) else None for item in items]
    files = {name: item for name, item in zip(names, items, strict=True) if name}
    if strangers := sorted(options.accepted_files - files.keys()):
        raise InputError(f"--accept names {strangers[0]}, which is not among the inputs.")

    by_file: dict[str | None, list[LedgerEntry]] = defaultdict(list)
    for entry in ledger.entries:
        if entry.asked == asked:
            by_file[entry.file].append(entry)
    rejected = {entry.file: entry for entry in ledger.rejected if entry.asked == asked}
    known = [name for name in files if name in by_file or name in rejected]
    recorded = [(rejected.get(name) or by_file[name][0]).stamp for name in known]
    stamps = stamps_of_items([files[name] for name in known], recorded)

    vouched: dict[str | None, list[LedgerEntry]] = {}
    for name, stamp in zip(known, stamps, strict=True):
        own = by_file[name]
        if not stamp or any(entry.stamp != stamp for entry in own):
            continue
        # A mirror reads again the inputs that shared rows with others, since those may be gone.
        if options.sync and not (all(entry.is_whole for entry in own) and have_no_gap(own)):
            continue
        if name in rejected:
            if rejected[name].stamp != stamp or options.accepts(files[name]):
                continue
            log.warning("%s stays out, since the gate has rejected it", files[name])
        vouched[name] = own
    unvouched = [item for name, item in zip(names, items, strict=True) if name not in vouched]
    log.debug("Of %d inputs, %d are unchanged and %d must be read", len(items), len(vouched), len(unvouched))
    return Listing(files, unvouched, [entry for own in vouched.values() for entry in own])


def have_no_gap(entries: list[LedgerEntry]) -> bool:
    """Tell whether these entries of one input follow each other from its first row on."""
    starts = sorted(entry.start for entry in entries)
    stops = sorted(entry.stop for entry in entries)
    return starts == [0, *stops][:-1]
