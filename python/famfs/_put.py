# SPDX-License-Identifier: LGPL-2.1-or-later
"""Storing values: one commit makes many drafts, and after they are filled, one names them."""
import errno
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from famfs import _native
from famfs._changes import AT_ONCE, Change, Path, directory, error, split_file
from famfs._native import File, Handle

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Value: TypeAlias = "ReadableBuffer | Sequence[ReadableBuffer]"

BYTES_AT_ONCE = 256 << 20
# Drafts can't be evicted, so a batch leaves most of a quota to other writers and to what is hot.
SHARE_OF_QUOTA = 8
COPY_MAX = 256 << 10  # past this, a copy costs more than two commits
PAGE = 4096
TRIES = 8
_AT_HAND: tuple[type, ...] = (tuple, list, type({}.items()))


def _contiguous(buffer: "ReadableBuffer") -> memoryview:
    view = memoryview(buffer)
    if "O" in view.format and "O" in "".join(view.format.split(":")[::2]):
        raise TypeError("an array of Python objects holds only addresses; serialize it first")
    return view if view.c_contiguous else memoryview(view.tobytes())


@dataclass(slots=True)
class _Item:
    path: Path
    head: bytes
    name: bytes
    parts: tuple[memoryview, ...]
    size: int
    tries: int = 0
    dir: int = 0


def _item(path: Path, value: Value) -> _Item:
    head, name = split_file(path)
    buffers: Any = value if isinstance(value, (list, tuple)) else (value,)
    parts = tuple(map(_contiguous, buffers))
    return _Item(path, head, name, parts, sum([part.nbytes for part in parts]))


def _spelling(item: _Item) -> tuple[bytes, ...]:
    return *[name for name in item.head.split(b"/") if name not in (b"", b".")], item.name


class _Batch:
    def __init__(self, handle: Handle, umask: int, replace: bool, threads: int) -> None:
        self.handle, self.umask, self.replace, self.threads = handle, umask, replace, threads
        self.queue: deque[_Item] = deque()
        self.failures: list[OSError] = []

    def next_round(self) -> list[_Item]:
        """The first of the queue, with their directories."""
        items: list[_Item] = []
        dirs: dict[bytes, int] = {}
        budget, taken = BYTES_AT_ONCE, 0
        while self.queue and len(items) < AT_ONCE:
            item = self.queue[0]
            try:
                if item.head not in dirs:
                    found = directory(self.handle, item.head, item.path, 0o777 & ~self.umask)
                    if (items or len(self.queue) > 1) and (quota := self.handle.quota(item.head)):
                        budget = min(budget, quota[1] // SHARE_OF_QUOTA)
                    dirs[item.head] = found
                if not self.replace and self.handle.exists((item.path,))[0]:
                    raise error(errno.EEXIST, item.path)
            except OSError as failure:
                self.failures.append(failure.with_traceback(None))
                self.queue.popleft()
                continue
            taken += item.size + -item.size % PAGE
            if items and taken > budget:
                break
            item.dir = dirs[item.head]
            items.append(self.queue.popleft())
        return items

    def store(self, items: list[_Item]) -> list[tuple[_Item, OSError]]:
        """Returns those that failed."""
        drafts = self.handle.commit(tuple([
            Change(_native.DRAFT, item.path, item.dir, b"", _native.INHERIT, 0o666 & ~self.umask,
                   item.size) for item in items]))
        made = [(item, draft) for item, draft in zip(items, drafts) if isinstance(draft, File)]
        try:
            for item, draft in made:
                draft.fill(item.parts, self.threads)
            flags = 0 if self.replace else _native.NOREPLACE
            outcomes = self.handle.commit(tuple([
                Change(_native.PUBLISH, item.path, item.dir, item.name, flags, 0, 0, draft)
                for item, draft in made]))
        finally:
            for _, draft in made:
                draft.close()
        return [(item, outcome) for item, outcome
                in (*zip(items, drafts), *zip([item for item, _ in made], outcomes))
                if isinstance(outcome, OSError)]

    def run(self, waiting: list[_Item]) -> None:
        """Stores those, and lets go of their buffers."""
        # Of two values for one path the later wins, whichever would have been tried again.
        self.queue.extend({_spelling(item): item for item in waiting}.values()
                          if self.replace and waiting[1:] else waiting)
        while items := self.next_round():
            failed = self.store(items)
            has_progressed = len(failed) < len(items)
            again = []
            for item, failure in failed:
                item.tries += failure.errno == errno.ENOENT
                # This round's own drafts were in the way, or its directory has just been removed.
                if (failure.errno in (errno.EDQUOT, errno.ENOSPC) and has_progressed
                        or failure.errno == errno.ENOENT and item.tries < TRIES):
                    again.append(item)
                else:
                    self.failures.append(failure)
            self.queue.extendleft(reversed(again))
        _release(waiting)


def _release(items: list[_Item]) -> None:
    while items:
        for part in items.pop().parts:
            part.release()


def _can_wait(item: _Item) -> bool:
    """For the next value of a generator, which may reuse a buffer. A small value is copied."""
    if all(isinstance(part.obj, bytes) for part in item.parts):
        return True
    if item.size > COPY_MAX:
        return False
    item.parts = (memoryview(b"".join(item.parts)),)
    return True


def put(handle: Handle, umask: int, values: Iterable[tuple[Path, Value]], replace: bool,
        threads: int) -> None:
    """Stores all that it can, and then raises the first failure."""
    if threads < 0:
        raise ValueError("threads must not be negative")
    batch = _Batch(handle, umask, replace, threads)
    is_generated = not isinstance(values, _AT_HAND)
    items: list[_Item] = []
    count = held = 0
    try:
        for count, (path, value) in enumerate(values, 1):
            try:
                items.append(_item(path, value))
            except OSError as failure:
                batch.failures.append(failure.with_traceback(None))
                continue
            held += items[-1].size
            if is_generated and (held > BYTES_AT_ONCE or not _can_wait(items[-1])):
                batch.run(items)
                held = 0
        batch.run(items)
    finally:
        # A traceback has these views, which would keep the caller from closing its buffers.
        _release(items)
    if batch.failures:
        if others := len(batch.failures) - 1:
            batch.failures[0].add_note(f"{others} more of {count} values were not stored")
        del batch.failures[1:]
        raise batch.failures.pop()
