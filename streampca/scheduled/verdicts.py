"""Deciding which of an input's rows are new, or refusing where that can't be told."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.dataset.keys import NO_KEY, Key, describe_key
from streampca.dataset.row_filter import read_bits
from streampca.scheduled.lookup import REMOVED, STORED, Conflict, find_repeats, measure_overlap
from streampca.scheduled.matching import Candidate
from streampca.scheduled.options import accept_option
from streampca.scheduled.scanning import BLOCK_ROWS, Scan
from streampca.stats.digests import ZERO_ROW_HASH
from streampca.stores.ledger import LedgerEntry
from streampca.stores.segments import Segment

SYNC = "pass --sync, which makes the store mirror the inputs as they are now"
HALF_DONE = "If a compaction or a copy is under way, run this again once it is complete"


@dataclass(eq=False)
class Verdict:
    """What becomes of the rows of an input that no digest has matched."""

    number: int  # of its ledger entry
    candidate: Candidate
    counted: int  # how many of the rows are new to the store
    pairs: int = 0  # of equal rows that they bring

    @property
    def rows(self) -> range:
        return range(self.candidate.known_rows, self.candidate.rows)

    @property
    def label(self) -> str:
        return self.candidate.array.label


class Judge:
    """Settles the verdicts of one run."""

    def __init__(
        self, scan: Scan, verdicts: Sequence[Verdict], stored: Sequence[LedgerEntry], is_sync: bool
    ) -> None:
        """Prepare to settle `verdicts` against the `stored` entries, whose rows stay in the store."""
        self._scan = scan
        self._stored = stored
        self._is_sync = is_sync
        # Shorter inputs come first, so that a compaction is the copy and its parts are the originals.
        self._verdicts = sorted(verdicts, key=lambda verdict: len(verdict.rows))
        self._by_number = {verdict.number: verdict for verdict in verdicts}
        self._repeats = np.zeros(math.ceil(scan.source.n_samples / 8), np.uint8)  # a bit for each row

    def by_key(self, key: Key, index: Sequence[AnyPath], arrived: Sequence[AnyPath], n_entries: int) -> None:
        """Leave out each row whose key and values are known. `n_entries` exceeds every entry's number."""
        offsets = np.zeros(n_entries, np.int64)
        for verdict in self._verdicts:
            offsets[verdict.number] = self._scan.offset(verdict.candidate.position)

        repeats = np.zeros(n_entries, np.int64)
        for found in find_repeats(index, arrived, self._ranks(n_entries)):
            if isinstance(found, Conflict):
                raise self._conflict(key, found)
            entries, rows = found
            if len(rows) and self._is_sync:
                verdict = self._by_number[entries[0]]
                raise InputError(
                    f"{self._describe_row(key, verdict, rows[0])} is among the inputs more than once. "
                    f"{HALF_DONE}. Otherwise remove the repeats."
                )
            np.add.at(repeats, entries, 1)
            bits = offsets[entries] + rows
            masks = (128 >> bits % 8).astype(np.uint8)  # the highest bit comes first, as in np.packbits
            np.bitwise_or.at(self._repeats, bits // 8, masks)

        for verdict in self._verdicts:
            verdict.counted -= int(repeats[verdict.number])

    def by_content(
        self, index: Sequence[AnyPath], arrived: Sequence[AnyPath], n_entries: int, is_all_listed: bool
    ) -> None:
        """Take or skip each input's rows together, since equal rows without keys may be different samples.

        `is_all_listed` says that every input of the store is still there, so that none can have moved.
        """
        overlap = measure_overlap(index, arrived, self._ranks(n_entries))
        earlier_rows = sum(entry.counted for entry in self._stored)
        earlier_pairs = sum(entry.pairs for entry in self._stored)
        by_rounded = {(entry.stop, entry.digest.rounded): entry.label for entry in self._stored}
        for verdict in self._verdicts:
            candidate = verdict.candidate
            rows = len(verdict.rows)
            witnesses = int(overlap.witnesses[verdict.number])
            pairs = int(overlap.pairs[verdict.number])
            is_contained = overlap.known[verdict.number] == rows
            # It is a copy if all its rows are known, and most could hardly be so by chance.
            if is_contained and 2 * witnesses > rows:
                self.check_may_skip(candidate)
                verdict.counted = 0
                continue

            rounded = (candidate.rows, candidate.digests[candidate.rows].rounded)
            if not candidate.is_accepted:
                if witnesses > _chance_witnesses(earlier_pairs + pairs, earlier_rows, rows):
                    raise self._undecided(verdict, f"{witnesses} of its {rows} rows equal earlier rows")
                may_repeat = self._is_sync or (candidate.is_blank and is_all_listed)
                distinct = rows - overlap.repeats[verdict.number]
                if 2 * overlap.shared[verdict.number] > distinct and not may_repeat:
                    raise self._undecided(verdict, "most of its rows equal earlier rows, perhaps by chance")
                if rounded in by_rounded and not candidate.is_blank and not is_contained:
                    raise self._undecided(verdict, f"it equals {by_rounded[rounded]} in float32")

            verdict.pairs = pairs + witnesses
            earlier_rows += rows
            earlier_pairs += verdict.pairs
            by_rounded[rounded] = verdict.label

    def check_may_skip(self, candidate: Candidate) -> None:
        """Refuse a copy under --sync. A mirror can't skip it, since the original may go."""
        if self._is_sync:
            raise InputError(
                f"{candidate.array.label} repeats rows of other inputs. {HALF_DONE}. Otherwise leave it out."
            )

    def check_unindexed(self, segments: Sequence[Segment]) -> None:
        """Refuse new rows among which is the first row of a segment. No more is known of its rows."""
        taken = [each for each in self._verdicts if each.counted and not each.candidate.is_accepted]
        if not segments or not taken:
            return
        labels = {segment.head: segment.label for segment in segments}
        # Many inputs may well have a row of zeros, or of some other value that fills a whole input.
        telling = {segment.head for segment in segments if not segment.is_blank} - {ZERO_ROW_HASH}
        any_heads = np.array(list(labels), np.uint64)
        telling_heads = np.array(list(telling), np.uint64)

        taken.sort(key=lambda verdict: verdict.candidate.position)
        for number, hashes in self._scan.read([(each.candidate.position, each.rows) for each in taken]):
            heads = any_heads if taken[number].candidate.is_blank else telling_heads
            # NumPy 2.0 overflows on such large integers unless it sorts them.
            found = hashes.values[np.isin(hashes.values, heads, kind="sort")]
            if len(found):
                raise self._undecided(taken[number], f"it has the first row that {labels[int(found[0])]} had")

    def kept_rows(self, verdict: Verdict) -> Iterator[Array]:
        """Yield runs of booleans, which are true for each of the verdict's rows that counts."""
        offset = self._scan.offset(verdict.candidate.position)
        for start in verdict.rows[::BLOCK_ROWS]:
            stop = min(verdict.rows.stop, start + BLOCK_ROWS)
            yield ~read_bits(self._repeats, offset + start, offset + stop)

    def _ranks(self, n_entries: int) -> Array:
        """Return each entry's rank, by its number. Of two equal rows, that of lower rank came first."""
        ranks = np.full(n_entries, REMOVED)
        ranks[[entry.number for entry in self._stored]] = STORED
        ranks[[verdict.number for verdict in self._verdicts]] = STORED + 1 + np.arange(len(self._verdicts))
        return ranks

    def _describe_row(self, key: Key, verdict: Verdict, row: int) -> str:
        """Return the start of a message, which names a row and its key."""
        described = describe_key(self._scan.source, verdict.candidate.array, row, key)
        return f"{verdict.label}: row {row}, with {described},"

    def _conflict(self, key: Key, conflict: Conflict) -> InputError:
        """Return the error for two rows with one key and other values."""
        number, row = conflict.new
        other_number, other_row = conflict.other
        labels = {entry.number: entry.label for entry in self._stored}
        is_stored = other_number in labels
        other = labels[other_number] if is_stored else self._by_number[other_number].label
        if is_stored and not self._is_sync:
            remedy = f"If it is a correction, {SYNC}"
        else:
            remedy = "If one corrects the other, leave the old one out"
        return InputError(
            f"{self._describe_row(key, self._by_number[number], row)} has other values than row "
            f"{other_row} of {other}, which has the same key. {remedy}. If they are different samples, "
            f"pass --key with labels that tell them apart, or --key {NO_KEY}."
        )

    def _undecided(self, verdict: Verdict, reason: str) -> InputError:
        """Return the error for rows without keys that may or may not be new."""
        origin = verdict.candidate.array.origin
        accept = accept_option(verdict.label, origin.member) if origin else "accept=True"
        remedy = HALF_DONE if self._is_sync else f"If the inputs were corrected or rewritten, {SYNC}"
        return InputError(
            f"{verdict.label} may hold rows that count already: {reason}. {remedy}. If its rows are new, "
            f"pass {accept}. With --id-column, rows are told by their ids instead."
        )


def _chance_witnesses(pairs: int, earlier_rows: int, rows: int) -> float:
    """Return the most witnesses that chance explains, in data that have this many pairs of equal rows.

    If the new rows come from the same population, a pair lies within the earlier rows, across both or
    within the new ones in the proportions N² : 2 N m : m².
    """
    expected = pairs * 2 * earlier_rows * rows / (earlier_rows**2 + rows**2)
    if not expected:
        return 0
    # The count is about Poisson: allow six standard deviations, and a few more for small counts.
    return expected + 6 * math.sqrt(expected) + 3
