"""Reading a flat array from front to back, in runs that don't end where its chunks do."""

import numpy as np

from streampca.core.tiles import Array
from streampca.dataset.stored_array import Read, StoredArray


class RunReader:
    """A reader of consecutive runs, which keeps the decoded chunk that the next run starts in."""

    def __init__(self, array: StoredArray, read: Read) -> None:
        self.absent = 0  # the number of absent chunks so far
        self._array = array
        self._read = read
        self._kept = np.empty(0, array.dtype)
        self._kept_start = 0

    def take(self, start: int, stop: int) -> Array:
        """Return the values `start:stop`."""
        if start == stop:
            return self._kept[:0]
        if not self._array.chunks:
            return self._read((slice(start, stop),))[0]

        chunk_length = self._array.chunks[0]
        kept_stop = self._kept_start + len(self._kept)
        if not self._kept_start <= start <= kept_stop:
            # The run lies elsewhere, so reading starts again at its first chunk.
            self._kept = self._kept[:0]
            self._kept_start = start - start % chunk_length
            kept_stop = self._kept_start

        if stop > kept_stop:
            chunk_end = min(self._array.shape[0], stop + -stop % chunk_length)
            fresh, absent = self._read((slice(kept_stop, chunk_end),))
            self.absent += absent
            if start < kept_stop:
                self._kept = np.concatenate([self._kept[start - self._kept_start :], fresh])
                self._kept_start = start
            else:
                self._kept = fresh
                self._kept_start = kept_stop
        return self._kept[start - self._kept_start : stop - self._kept_start]
