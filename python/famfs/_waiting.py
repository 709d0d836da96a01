# SPDX-License-Identifier: LGPL-2.1-or-later
"""Locks and watches. They wait in Python, so that signals and timeouts work as usual."""
import contextlib
import errno
import math
import os
import select
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from famfs import _native
from famfs._changes import Path, error
from famfs._files import create_if_missing
from famfs._native import File, Handle

FIRST_PAUSE, LONGEST_PAUSE = 50e-6, 2e-3
OWN_CHANGES_PAUSE = 0.01  # the library signals only other handles' changes


def tries(timeout: float | None) -> Iterator[None]:
    """Yields at once, and again after each pause, until the time is up."""
    end = math.inf if timeout is None else time.monotonic() + timeout
    pause = FIRST_PAUSE
    yield
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(2 * pause, LONGEST_PAUSE)
        yield


class Lock:
    """A flock(2) lock that has been taken. See Pool.lock()."""

    def __init__(self, handle: Handle, umask: int, path: Path, shared: bool,
                 timeout: float | None) -> None:
        kind = _native.LOCK_SHARED if shared else _native.LOCK_EXCLUSIVE
        for _ in tries(timeout):
            create_if_missing(handle, umask, path)
            try:
                if file := self._try(handle, path, kind):
                    self._file = file
                    return
            except FileNotFoundError:
                with contextlib.suppress(FileNotFoundError):
                    if stat.S_ISLNK(handle.stat(path, False).mode):
                        raise error(errno.EINVAL, path, "a symlink to nothing can't be locked")
        raise error(errno.ETIMEDOUT, path, "another holds the lock")

    @staticmethod
    def _try(handle: Handle, path: Path, kind: int) -> File | None:
        with contextlib.ExitStack() as unless_taken:
            file = unless_taken.enter_context(contextlib.closing(handle.open(path)))
            # A lock on a file that has lost the name would keep no newcomer out.
            if not file.try_lock(kind) or file.stat().id != handle.stat(path).id:
                return None
            unless_taken.pop_all()
        return file

    def release(self) -> None:
        self._file.close()

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *details: object) -> None:
        self.release()


Kind = Literal["created", "removed", "changed"]
_KINDS: dict[int, Kind] = {_native.LINKED: "created", _native.UNLINKED: "removed",
                           _native.CHANGED: "changed"}


class Event(NamedTuple):
    """A rename is "removed" and then "created"; so is a value that is replaced."""

    kind: Kind
    path: str  # from the pool's root, with a leading slash


class Watch:
    """The changes under a directory, by any host, in their order. See Pool.watch()."""

    def __init__(self, handle: Handle, path: Path, is_pool_closed: Callable[[], bool]) -> None:
        self._top = handle.stat(os.fsencode(path) + b"/").id
        self._is_pool_closed, self._is_closed = is_pool_closed, False
        self._events: deque[Event] = deque()
        self._watch = handle.watch()
        # As of the last event, since a directory may be gone by the time that its events are read.
        self._places = {node: (parent, name)
                        for _, node, parent, name, _ in self._watch.directories()}

    def _path(self, parent: int, name: bytes) -> str | None:
        """None unless it lies under the top."""
        names, is_inside = [name], parent == self._top
        # Within the events of a handle that fell far behind, the places may form a ring.
        while parent in self._places and len(names) <= len(self._places):
            parent, name = self._places[parent]
            names.append(name)
            is_inside |= parent == self._top
        return os.fsdecode(b"/" + b"/".join(reversed(names))) if is_inside else None

    def _drain(self) -> None:
        gone = set()
        for kind, node, parent, name, may_be_directory in self._watch.drain():
            if kind == _native.LINKED and may_be_directory:
                self._places[node] = parent, name
                gone.discard(node)
            elif kind == _native.UNLINKED:
                gone.add(node)
            if path := self._path(parent, name):
                self._events.append(Event(_KINDS[kind], path))
        for node in gone:
            self._places.pop(node, None)

    def next(self, timeout: float | None = None) -> Event | None:
        """Waits for an event. None if the time is up, or once the watch or the pool is closed."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not self._is_closed and not self._is_pool_closed():
            try:
                if not self._events:
                    self._drain()
                if self._events:
                    return self._events.popleft()
                if (left := end - time.monotonic()) <= 0:
                    return None
                poller = select.poll()
                poller.register(self._watch.fileno(), select.POLLIN)
                poller.poll(1000 * min(left, OWN_CHANGES_PAUSE))
            except ValueError:
                if not self._is_closed:
                    raise
        self.close()
        return None

    def fileno(self) -> int:
        """Readable when another handle has made a change; then call next(0) until it gives None."""
        return self._watch.fileno()

    def close(self) -> None:
        self._is_closed = True
        self._watch.close()

    def __iter__(self) -> Iterator[Event]:
        while event := self.next():
            yield event

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
