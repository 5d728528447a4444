"""Holding a folder for one run. A dead run's hold ends by itself.

Every run takes a lease, since on many cluster file systems an flock holds on one node only.
On a disk it takes an flock too, which tells at once whether a run on the same node has died.
"""

import fcntl
import json
import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from streampca.core import files
from streampca.core.errors import BusyError
from streampca.core.files import AnyPath
from streampca.core.serialization import digest
from streampca.core.tuning import tuning

LOCK = "lock"  # every lock's file name starts so

Check = Callable[[], None]  # raises BusyError where the hold has passed to another run

_own_tokens: set[str] = set()  # of the leases that this process holds


@contextmanager
def lock(folder: AnyPath, busy: BusyError) -> Iterator[Check]:
    """Hold `folder`, or raise `busy`. Yield a function that checks that it is still held."""
    files.make_folder(folder, parents=True)
    flock = _flock(folder / LOCK, busy) if isinstance(folder, Path) else nullcontext(False)
    with flock as has_flock, ExitStack() as cleanup, _Lease(folder, busy, has_flock) as lease:
        # A run that is refused the lease leaves this file, since the lease's holder has an flock on it.
        if isinstance(folder, Path):
            cleanup.callback(files.remove, folder / LOCK)
        yield lease.renew


@contextmanager
def _flock(path: Path, busy: BusyError) -> Iterator[bool]:
    """Hold an flock on `path`, or raise `busy`. Yield False if the file system has no locks."""
    try:
        file = path.open("a")
    except FileNotFoundError:  # the run that held it has just removed the folder
        raise busy from None
    with file:
        is_held = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise busy
        except (BlockingIOError, FileNotFoundError):
            raise busy from None
        except OSError:  # each such file system has an error number of its own
            is_held = False
        yield is_held


class _Lease:
    """A file lock.N that its holder keeps touching. Whoever first creates the next N succeeds a dead one."""

    def __init__(self, folder: AnyPath, busy: BusyError, has_flock: bool) -> None:
        self._folder = folder
        self._busy = busy
        self._token = uuid.uuid4().hex
        self._flock_node = _node() if has_flock else None
        self._text = json.dumps([self._token, _machine(), os.getpid(), self._flock_node]).encode()
        self._ended = threading.Event()
        self._renewing = threading.Lock()

    def __enter__(self) -> "_Lease":
        before = self._numbers()
        if any(map(self._is_alive, before)):
            raise self._busy

        self._number = max(before, default=0) + 1
        _own_tokens.add(self._token)
        try:
            if not files.create(self._path(self._number), self._text):
                raise self._busy
            # Another run may have come and gone since the listing, and a third taken a lower number.
            others = [number for number in self._numbers() if number != self._number]
            if any(map(self._is_alive, others)):
                files.remove(self._path(self._number))
                raise self._busy
            files.remove_files(map(self._path, others))
        except BaseException:
            _own_tokens.discard(self._token)
            raise

        threading.Thread(target=self._keep_alive, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._renewing:
            self._ended.set()
        _own_tokens.discard(self._token)
        with suppress(OSError):
            if self._is_own():
                files.remove_file(self._path(self._number))

    def renew(self) -> None:
        """Touch the lease's file, or raise BusyError if the lease has ended or passed to another run."""
        with self._renewing:
            if self._ended.is_set() or not self._is_own() or self._has_successor():
                raise self._busy
            path = self._path(self._number)
            if isinstance(path, Path):
                os.utime(path)  # which works on a full disk too
            else:
                files.put(path, self._text)

    def _has_successor(self) -> bool:
        return max(self._numbers(), default=0) > self._number

    def _keep_alive(self) -> None:
        """Renew the lease at intervals until it ends."""
        while not self._ended.wait(tuning().renew_seconds):
            with suppress(BusyError, OSError):
                self.renew()

    def _is_own(self) -> bool:
        """Tell whether the lease's file is still the one that this run wrote."""
        text = files.fetch(self._path(self._number))
        return text is not None and text.tobytes() == self._text

    def _is_alive(self, number: int) -> bool:
        """Tell whether the run that took the lease with this number may still be running."""
        text = files.fetch(self._path(number))
        if text is None:
            return False
        try:
            token, machine, process, *flock_node = json.loads(text.tobytes())
        except ValueError:
            # It is half written. If its writer lives, that will meet this run's lease next, and give way.
            return False

        if self._flock_node and flock_node == [self._flock_node]:
            return False  # or it would still have the flock
        if machine == _machine():
            is_running = token in _own_tokens if process == os.getpid() else _is_running(process)
            if not is_running:
                return False
        return self._is_recent(number)

    def _is_recent(self, number: int) -> bool:
        """Tell whether the lease with this number was renewed within `Tuning.lease_seconds`."""
        # The store's own clock tells the age, since this machine's may differ.
        clock = self._folder / f"{LOCK}-clock-{self._token}"
        try:
            files.put(clock, b"")
            return files.modified(clock) - files.modified(self._path(number)) < tuning().lease_seconds
        except FileNotFoundError:  # only a live run removes them
            return True
        finally:
            files.remove_file(clock)

    def _numbers(self) -> list[int]:
        """Return the numbers of the leases in the folder."""
        prefix = f"{LOCK}."
        names = files.names_in(self._folder)
        return [int(name.removeprefix(prefix)) for name in names if name.startswith(prefix)]

    def _path(self, number: int) -> AnyPath:
        return self._folder / f"{LOCK}.{number}"


def _node() -> str:
    """Return a digest that is equal for processes on one kernel, which see each other's flocks."""
    try:
        return digest(Path("/proc/sys/kernel/random/boot_id").read_text())
    except OSError:
        return digest(socket.gethostname(), uuid.getnode())


def _machine() -> str:
    """Return a digest that is equal for processes that see each other's ids."""
    try:
        return digest(_node(), os.readlink("/proc/self/ns/pid"))
    except OSError:
        return _node()


def _is_running(process: int) -> bool:
    """Tell whether a process with this id exists."""
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
