"""Running a job as a command: results on standard output, and progress and errors on standard error."""

import functools
import gc
import logging
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import click

from streampca.cli import machine
from streampca.cli.progress import choose_display, start_logging
from streampca.cli.text import Facts
from streampca.core.errors import InputError, StreamPCAError, redact
from streampca.core.units import format_bytes
from streampca.core.version import __version__

log = logging.getLogger("streampca")

Function = Callable[..., Any]


def job(render: Callable[[Facts], str]) -> Callable[[Function], Function]:
    """Give a command --json, --quiet and --verbose, and show its result through `render`.

    The command gets the options that the user gave, and `progress`. It returns a dict or a dataclass.
    """

    def decorate(function: Function) -> Function:
        @click.option("--json", "as_json", is_flag=True, help="Print the result or the failure as JSON.")
        @click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
        @click.option("-v", "--verbose", is_flag=True, help="Log more, with the time on each line.")
        @functools.wraps(function)
        def command(as_json: bool, quiet: bool, verbose: bool, **arguments: Any) -> None:
            began = time.monotonic()
            given = {name: value for name, value in arguments.items() if value is not None}
            start_logging(quiet, verbose)
            # A scheduler's SIGTERM unwinds like Ctrl-C, so locks and scratch files are removed.
            signal.signal(signal.SIGTERM, signal.default_int_handler)

            try:
                _import_the_bulk()
                facts = _run(function, given, quiet, verbose)
                shown = machine.result(facts, began, given.get("output")) if as_json else render(facts)
            except (Exception, KeyboardInterrupt) as error:
                _fail(error, began, as_json)

            if verbose:
                peak = format_bytes(machine.peak_memory())
                log.debug("Done in %.1f s, with a peak memory of %s", time.monotonic() - began, peak)
            click.echo(shown)
            gc.freeze()  # or else the exit would search all objects for cycles, several times

        return command

    return decorate


def _import_the_bulk() -> None:
    """Import most of the package with the garbage collector off, since it would find nothing there.

    The job itself needs the collector, as its cycles may hold much memory.
    """
    gc.disable()
    import_module("streampca.jobs.info")
    gc.freeze()
    gc.enable()


def _run(function: Function, arguments: dict[str, Any], quiet: bool, verbose: bool) -> Facts:
    """Call the command's function with a display of its progress, and return the fields of its result."""
    if verbose:
        _log_setting()
    display = choose_display(verbose)
    try:
        result = function(**arguments, progress=None if quiet else display)
    finally:
        display.close()

    facts = dict(result if isinstance(result, dict) else vars(result))
    if "path" in facts:
        facts["path"] = redact(str(facts["path"]))
    return facts


def _log_setting() -> None:
    """Log what a reader of the log can't see on the command line."""
    from streampca.core.resources import machine_limits

    context = click.get_current_context()
    memory, cores = machine_limits()
    log.debug(
        "streampca %s %s, on %d cores and %s", __version__, context.info_name, cores, format_bytes(memory)
    )
    for option in _options_from_environment():
        log.debug("%s sets %s to %s", option.envvar, option.opts[0], context.params[str(option.name)])


def _options_from_environment() -> list[click.Parameter]:
    """Return the options of the running command whose values came from environment variables."""
    context = click.get_current_context()
    return [
        option
        for option in context.command.params
        if context.get_parameter_source(str(option.name)) == click.core.ParameterSource.ENVIRONMENT
    ]


def _fail(error: BaseException, began: float, as_json: bool) -> NoReturn:
    """Report a failure and exit."""
    message = redact(_explain(error))
    status = error.exit_status if isinstance(error, StreamPCAError) else 1
    if isinstance(error, StreamPCAError | MemoryError | KeyboardInterrupt):
        log.error("Error: %s", message)
    else:
        log.error("%s", "".join(traceback.format_exception(error)).rstrip())
    if as_json:
        click.echo(machine.failure(error, message, status, time.monotonic() - began))
    sys.exit(status)


def _explain(error: BaseException) -> str:
    """Return the message for a failure. It names the variable behind an option that it speaks of."""
    if isinstance(error, MemoryError):
        return "The system refused memory. Set --memory to what this job may use."
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."

    message = str(error)
    if isinstance(error, InputError):
        for option in _options_from_environment():
            if re.search(rf"{option.opts[0]}\b", message):
                message += f" Here {option.envvar} sets {option.opts[0]}."
    return message
