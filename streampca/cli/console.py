"""Running a job as a command: results on standard output; progress and errors on standard error."""

import functools
import gc
import json
import logging
import re
import resource
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from streampca.core.errors import StreamPCAError, reading, redact

SECONDS_BETWEEN_LINES = 10


class Command(click.Command):
    """Refuses an option that is given twice, of which click would keep only the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count == 1 or not isinstance(option, click.Option) or option.multiple:
                continue
            if not option.is_flag or option.secondary_opts:
                names = " / ".join([*option.opts, *option.secondary_opts])
                raise click.UsageError(f"{names} is given {count} times, but takes one value.", ctx)
        return super().parse_args(ctx, args)


def job(render: Callable[[dict[str, Any]], str]) -> Callable[[Callable[..., Any]], Any]:
    """Give a command --json and --quiet, and show its result through `render`."""

    def decorate(function: Callable[..., Any]) -> Any:
        @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
        @click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
        @functools.wraps(function)
        def command(as_json: bool, quiet: bool, **arguments: Any) -> None:
            given = {name: value for name, value in arguments.items() if value is not None}
            began = time.monotonic()

            def run(**arguments: Any) -> str:
                result = function(**arguments)
                facts = dict(result if isinstance(result, dict) else vars(result))
                if "path" in facts:
                    facts["path"] = redact(str(facts["path"]))
                return (
                    json.dumps(_measures(facts, began, arguments) | facts, default=str)
                    if as_json
                    else render(facts)
                )

            _import_the_bulk()
            click.echo(_run(run, given, quiet))
            gc.freeze()  # or else the exit would search all objects for cycles, several times

        return command

    return decorate


def _import_the_bulk() -> None:
    """Collections find nothing there. The job needs them, since cycles may hold much memory."""
    gc.disable()
    import_module("streampca.jobs.info")
    gc.freeze()
    gc.enable()


def _measures(facts: dict[str, Any], began: float, arguments: dict[str, Any]) -> dict[str, Any]:
    """The keys that every command's JSON has."""
    from streampca.jobs.info import store_bytes

    size = None
    if "path" in facts and (store := arguments.get("output") or facts["path"]):
        with reading(redact(str(store))):
            size = store_bytes(store)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS
    with suppress(OSError):  # on Linux that figure starts from the parent's
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    rows, seconds = facts.get("n_samples"), round(time.monotonic() - began, 3)
    return {"rows": rows, "bytes": size, "seconds": seconds, "peak_memory": peak, "model_id": None}


def _run(function: Callable[..., Any], arguments: dict[str, Any], quiet: bool) -> Any:
    log = logging.getLogger("streampca")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    # A scheduler's SIGTERM unwinds like Ctrl-C, so locks and scratch files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress = _Bar() if sys.stderr.isatty() else _Lines()
    try:
        return function(**arguments, progress=None if quiet else progress)
    except StreamPCAError as error:
        message, status = str(error), error.exit_status
    except MemoryError:
        message, status = "The system refused memory. Set --memory to what this job may use.", 1
    except KeyboardInterrupt:
        message, status = "Interrupted.", 1
    finally:
        progress.close()
    click.echo(f"Error: {message}", err=True)
    sys.exit(status)


class _Bar:
    def __init__(self) -> None:
        self._bar: Any = None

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


class _Lines:
    """For a log: a line now and then, and one at the end of each pass."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._last = 0.0

    def __call__(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if self._start is None:
            self._start = self._last = now
        if done == total or now - self._last >= SECONDS_BETWEEN_LINES:
            click.echo(
                f"{label}: {100 * done // total}% ({done} of {total}) in {now - self._start:.1f} s", err=True
            )
            self._last = now
        if done == total:
            self.close()

    def close(self) -> None:
        self._start = None
