# SPDX-License-Identifier: LGPL-2.1-or-later
"""libfamfs, as python/native/ binds it. Paths are from the pool's root."""
import builtins
from collections.abc import Iterable
from typing import Final, NamedTuple, final

from _typeshed import ReadableBuffer, StrOrBytesPath, WriteableBuffer

VERSION: Final[str]
ROOT: Final[int]
CREATE: Final[int]
MKDIR: Final[int]
DRAFT: Final[int]
PUBLISH: Final[int]
UNLINK: Final[int]
RMDIR: Final[int]
RENAME: Final[int]
NOREPLACE: Final[int]
INHERIT: Final[int]
FORMAT_FORCE: Final[int]
FORMAT_COHERENT: Final[int]
LOCK_SHARED: Final[int]
LOCK_EXCLUSIVE: Final[int]
QUOTA_EVICT: Final[int]
LINKED: Final[int]
UNLINKED: Final[int]
CHANGED: Final[int]

class Stat(NamedTuple):
    id: int
    size: int
    space: int
    mode: int
    uid: int
    gid: int
    nlink: int
    mtime_ns: int
    ctime_ns: int
    kept: bool
    partial: bool

@final
class File:
    def close(self) -> None: ...
    def fill(self, parts: tuple[ReadableBuffer, ...], threads: int, /) -> None: ...
    def map(self) -> memoryview:
        """Only for a file that is open for writing."""
    def read(self, offset: int, length: int = ..., /) -> bytes: ...
    def read_into(self, buffer: WriteableBuffer, offset: int, /) -> int: ...
    def stat(self) -> Stat: ...
    def truncate(self, size: int, /) -> None: ...
    def try_lock(self, kind: int, /) -> bool: ...
    def view(self, offset: int = ..., length: int = ..., /) -> memoryview: ...
    def write(self, buffer: ReadableBuffer, offset: int = ..., /) -> int:
        """With no offset, it appends."""

# Its kind, the node, its directory and name, and whether it may be a directory.
_Event = tuple[int, int, int, bytes, bool]

@final
class Watch:
    def close(self) -> None: ...
    def directories(self) -> list[_Event]:
        """Empties the queue, and gives every directory as LINKED."""
    def drain(self) -> list[_Event]: ...
    def fileno(self) -> int: ...

# See _changes.Change.
_Change = tuple[int, StrOrBytesPath, int, bytes, int, int, int, File | None, int, bytes]

@final
class Handle:
    def __new__(cls, pool: StrOrBytesPath, host: str | None, observes: bool, /) -> Handle: ...
    @property
    def usable(self) -> bool:
        """Neither closed nor inherited through fork()."""
    def close(self) -> None: ...
    def commit(self, changes: tuple[_Change, ...], /) -> builtins.list[File | OSError | None]:
        """Makes those that can be made, in one transaction."""
    def describe(self) -> tuple[str, int, int, int, int]:
        """The UUID; and the bytes in all, used, free and pinned."""
    def exists(self, paths: Iterable[StrOrBytesPath], /) -> builtins.list[bool]: ...
    def get(self, path: StrOrBytesPath, /) -> memoryview: ...
    def list(self, path: StrOrBytesPath, /) -> builtins.list[tuple[bytes, Stat]]: ...
    def open(self, path: StrOrBytesPath, write: bool = ..., /) -> File: ...
    def quota(self, path: StrOrBytesPath, /) -> tuple[bytes, int, int, int, int] | None:
        """Its directory; the limit, used and free; and its flags."""
    def set_kept(self, path: StrOrBytesPath, kept: bool, /) -> None: ...
    def set_quota(self, path: StrOrBytesPath, limit: int, flags: int, /) -> None: ...
    def stat(self, path: StrOrBytesPath, follow: bool = ..., /) -> Stat: ...
    def watch(self) -> Watch: ...

def format(pool: StrOrBytesPath, size: int, label: str | None, host: str | None, flags: int,
           /) -> None: ...
