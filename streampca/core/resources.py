"""The cores and memory that this process may really use."""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from streampca.core.files import AnyPath
from streampca.core.units import MIB

SLURM_LIMITS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")


@dataclass(frozen=True)
class Resources:
    """What a job may use: `processes` processes, each with this memory and these threads."""

    memory: int
    threads: int
    processes: int = 1
    limit: float = math.inf  # the most memory that a process could be given
    spare_disk: int = 0  # scratch space that may be used merely to save time
    writes_remotely: bool = False  # to an object store
    is_local: bool = False  # tasks run in this process, so what they read can be kept


@dataclass(frozen=True)
class WorkDirs:
    """Where a job keeps its temporary files and its checkpoints while it runs."""

    scratch: Path | None = None
    checkpoints: AnyPath | None = None
    is_resumed: bool = False  # an earlier run of the job may have left checkpoints
    is_remote: bool = False  # the output is on an object store


def machine_limits() -> tuple[int, int]:
    """Return the bytes of memory and the cores that this process may use, cached for up to a second."""
    allocation = tuple(map(os.environ.get, SLURM_LIMITS))
    return _limits_at(int(time.monotonic()), allocation)


@lru_cache(1)
def _limits_at(second: int, allocation: tuple[str | None, ...]) -> tuple[int, int]:
    """Look up the limits. The arguments serve only as the cache's key."""
    return memory_limit(), core_limit()


def memory_limit(root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> int:
    """Return the least of RAM, the limits of every enclosing cgroup and SLURM's allocation, in bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    cores = _count(environment, "SLURM_CPUS_PER_TASK") or _count(environment, "SLURM_CPUS_ON_NODE") or 1
    limits.append(_count(environment, "SLURM_MEM_PER_NODE") * MIB)
    limits.append(_count(environment, "SLURM_MEM_PER_CPU") * MIB * cores)
    return min(limit for limit in limits if limit > 0)


def core_limit(root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> int:
    """Return the least of the CPU affinity, the quotas of every enclosing cgroup and SLURM's allocation."""
    limits = [_visible_cores(), _count(environment, "SLURM_CPUS_PER_TASK")]
    for folder in _cgroup_folders(root, "cpu"):
        version_2 = _numbers(folder / "cpu.max")
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for numbers in (version_2, version_1):
            if len(numbers) == 2:  # an unlimited quota is written as "max" or -1
                quota, period = numbers
                limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def spare_disk(folder: Path | None) -> int:
    """Return half of the free bytes in `folder`, which defaults to the temporary folder."""
    try:
        return shutil.disk_usage(folder or tempfile.gettempdir()).free // 2
    except OSError:
        return 0


def _visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroups for `controller`, and of all that enclose them."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 lists none
            mount = root / "sys/fs/cgroup" / controllers
            inner = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (inner, *inner.parents))


def _text(path: Path) -> str:
    """Return a file's text, or an empty string if it can't be read."""
    try:
        return path.read_text()
    except OSError:
        return ""


def _numbers(path: Path) -> list[int]:
    """Return the unsigned integers in a file."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _count(environment: Mapping[str, str], name: str) -> int:
    """Return the whole number in an environment variable, or 0 if it holds none."""
    value = environment.get(name, "")
    return int(value) if value.isdigit() else 0
