"""Timing whole processes. This one imports no NumPy, since a child's peak memory starts from its parent's."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ENVIRONMENT = {
    **{
        name: value
        for name, value in os.environ.items()
        if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    },
    "PYTHONPATH": str(Path(__file__).parent.parent),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    result: dict[str, Any]
    stopped: bool  # at its time limit, so `seconds` is a lower bound


@dataclass
class Entry:
    """One contestant in one case."""

    name: str
    command: list[Any]
    error_of: Callable[[Run], float | None] = lambda run: None
    before: Callable[[], None] = lambda: None
    runs: list[Run] = field(default_factory=list)
    error: float | None = None

    def run(self, limit: float | None = None) -> None:
        self.before()
        self.runs.append(run := measure(self.command, limit))
        if self.error is None and not run.stopped:
            self.error = self.error_of(run)

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def peak_bytes(self) -> int:
        return max(run.peak_bytes for run in self.runs)

    def compare(self, baseline: "Entry") -> str:
        """With its error, where that breaks streampca's promise."""
        error = f" ({self.error:.0e})" if self.error and self.error > 1e-6 else ""
        return f"{self.name} {'>' * self.runs[0].stopped}{self.seconds / baseline.seconds:.2f}×{error}"

    def describe(self, baseline: "Entry") -> str:
        bound = ">" if self.runs[0].stopped else ""
        work = [run.result["work_seconds"] for run in self.runs if "work_seconds" in run.result]
        cells = (
            f"{bound}{self.seconds:.2f}",
            f"{statistics.median(work):.2f}" if work else "",
            f"{bound}{self.seconds / baseline.seconds:.2f}",
            f"{self.peak_bytes / 1e6:.0f}",
            "" if self.error is None else f"{self.error:.0e}",
            str(self.runs[0].result.get("passes", "")),
            str(len(self.runs)),
        )
        return table_row(self.name, *cells)


def table_row(name: str, *cells: str) -> str:
    return f"  {name:<30}" + "".join(f"{cell:>11}" for cell in cells)


def measure(command: list[Any], limit: float | None = None) -> Run:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log, env=ENVIRONMENT)
        timer = threading.Timer(limit or threading.TIMEOUT_MAX, process.kill)
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        timer.cancel()
        stopped = bool(process.returncode and limit and seconds >= limit)
        output.seek(0)
        log.seek(0)
        if process.returncode and not stopped:
            sys.exit(f"{command} failed with status {process.returncode}:\n{log.read().decode()}")
        text = output.read()
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(seconds, peak, json.loads(text) if text.startswith(b"{") else {}, stopped)


def python(*arguments: Any) -> str:
    """An untimed helper process's output."""
    return subprocess.check_output([sys.executable, *map(str, arguments)], env=ENVIRONMENT, text=True)
