"""What a command shows on standard error while it runs: its log, and the progress of its passes."""

import logging
import sys
import time
from typing import TYPE_CHECKING, NoReturn

from streampca.core.errors import redact

if TYPE_CHECKING:
    from tqdm import tqdm

log = logging.getLogger("streampca")

SECONDS_BETWEEN_LINES = 10


def start_logging(quiet: bool, verbose: bool) -> None:
    """Send the package's log to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(has_times=verbose))
    log.handlers = [handler]
    if verbose:
        log.setLevel(logging.DEBUG)
    else:
        log.setLevel(logging.WARNING if quiet else logging.INFO)


def choose_display(verbose: bool) -> "Bar | Lines":
    """Return a bar for a terminal, and lines for a file or where the log's own lines would break a bar."""
    return Bar() if sys.stderr.isatty() and not verbose else Lines()


class _Formatter(logging.Formatter):
    """Gives a record's message without credentials, and perhaps with the time in UTC on each line."""

    def __init__(self, has_times: bool) -> None:
        super().__init__()
        self._has_times = has_times

    def format(self, record: logging.LogRecord) -> str:
        text = redact(super().format(record))
        if not self._has_times:
            return text
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        return "\n".join(f"{second}.{int(record.msecs):03}Z {line}" for line in text.splitlines())


class Bar:
    """Shows each pass as a bar, which disappears when the pass ends."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None

    def __call__(self, label: str, done: int, total: int) -> None:
        if not done:  # the pass before may have been given up
            self.close()
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=label, total=total, unit="", unit_scale=True, leave=False)
        self._bar.update(done - self._bar.n)
        if done == total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


class Lines:
    """Logs a line now and then, and one at the end of each pass."""

    def __init__(self) -> None:
        self._start: float | None = None  # of the pass that is running
        self._last_line = 0.0

    def __call__(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if self._start is None:
            self._start = now
            self._last_line = now
            log.debug("%s: started", label)
        if done == total or now - self._last_line >= SECONDS_BETWEEN_LINES:
            percent = 100 * done // total
            log.info("%s: %d%% (%d of %d) in %.1f s", label, percent, done, total, now - self._start)
            self._last_line = now
        if done == total:
            self.close()

    def close(self) -> None:
        self._start = None
