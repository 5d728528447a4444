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
    """Where a job with an output keeps what it needs meanwhile."""

    scratch: Path | None = None
    checkpoints: AnyPath | None = None
    is_resumed: bool = False
    is_remote: bool = False


def machine_limits() -> tuple[int, int]:
    """Its memory and its cores, looked up at most once a second."""
    return _limits_at(int(time.monotonic()), tuple(map(os.environ.get, SLURM_LIMITS)))


@lru_cache(1)
def _limits_at(second: int, allocation: tuple[str | None, ...]) -> tuple[int, int]:
    return memory_limit(), core_limit()


def memory_limit(root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> int:
    """The least of RAM, the limits of every enclosing cgroup and SLURM's allocation."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    cores = _count(environment, "SLURM_CPUS_PER_TASK") or _count(environment, "SLURM_CPUS_ON_NODE") or 1
    limits.append(_count(environment, "SLURM_MEM_PER_NODE") * MIB)
    limits.append(_count(environment, "SLURM_MEM_PER_CPU") * MIB * cores)
    return min(limit for limit in limits if limit > 0)


def core_limit(root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> int:
    """The least of the CPU affinity, the quotas of every enclosing cgroup and SLURM's allocation."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [visible, _count(environment, "SLURM_CPUS_PER_TASK")]
    for folder in _cgroup_folders(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [number for name in names for number in _numbers(folder / name)]:
                case [quota, period]:
                    limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def spare_disk(folder: Path | None) -> int:
    """Half of the free space in `folder`, or in the temporary folder."""
    try:
        return shutil.disk_usage(folder or tempfile.gettempdir()).free // 2
    except OSError:
        return 0


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 lists none
            mount = root / "sys/fs/cgroup" / controllers
            inner = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (inner, *inner.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _count(environment: Mapping[str, str], name: str) -> int:
    value = environment.get(name, "")
    return int(value) if value.isdigit() else 0
