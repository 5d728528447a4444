"""Results and failures as JSON, for programs."""

import json
import math
import re
import resource
import time
from pathlib import Path
from typing import Any

import click

from streampca.cli.text import Facts
from streampca.core.errors import reading, redact


def result(facts: Facts, began: float, output: str | None) -> str:
    """Return a job's result as one JSON object. `began` is its start by the monotonic clock."""
    from streampca.jobs.info import store_bytes

    size = None
    if "path" in facts:
        store = output or facts["path"]  # the latter has lost any credentials
        with reading(redact(str(store))):
            size = store_bytes(store)
    measures = _measures(time.monotonic() - began, rows=facts.get("n_samples"), size=size)
    return json.dumps(measures | facts, default=str)


def failure(error: BaseException, message: str, exit_status: int, seconds: float) -> str:
    """Return a failure as one JSON object. Only a failure has the key "error"."""
    kind = "UsageError" if isinstance(error, click.UsageError) else type(error).__name__
    figures = getattr(error, "figures", {})
    facts = {"error": kind, "message": message, "exit_status": exit_status, "figures": figures}
    return json.dumps(_plain(facts) | _measures(seconds))


def peak_memory() -> int:
    """Return the peak resident memory of this process, in bytes."""
    try:
        # On Linux, getrusage's figure starts from that of the parent process.
        status = Path("/proc/self/status").read_text()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", status)[0]
    return 1024 * int(kibibytes)


def _measures(seconds: float, rows: int | None = None, size: int | None = None) -> Facts:
    """Return the keys that every JSON object has."""
    return {
        "rows": rows,
        "bytes": size,
        "seconds": round(seconds, 3),
        "peak_memory": peak_memory(),
        "model_id": None,
    }


def _plain(value: Any) -> Any:
    """Return `value` without credentials, and with None for the numbers that JSON lacks."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return redact(str(value))
