# SPDX-License-Identifier: LGPL-2.1-or-later
"""An open pool."""
import contextlib
import errno
import os
import pathlib
import stat
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, cast, overload

from famfs import _native, _put, _shared
from famfs._changes import AT_ONCE, Change, Path, commit_one, directory, error, read_umask, split
from famfs._files import Draft, Reader, Writer
from famfs._native import Handle, Stat
from famfs._put import Value
from famfs._waiting import Lock, Watch, tries

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_Key = TypeVar("_Key", bound=Path)
_Result = TypeVar("_Result")
_WRITE_MODES = ("wb", "xb", "ab", "r+b", "w+b", "x+b", "a+b")


class Quota(NamedTuple):
    """In bytes. `free` is no more than the quotas around it, and the pool, leave."""

    path: str
    limit: int
    used: int
    free: int
    evict: bool


class Usage(NamedTuple):
    """In bytes. `used` includes `pinned`: what is removed, but still open or viewed somewhere."""

    size: int
    used: int
    free: int
    pinned: int


def _many(paths: Iterable[Path]) -> Iterable[Path]:
    if isinstance(paths, (str, bytes)):
        raise TypeError("expected an iterable of paths, not one path")
    return paths


def _check_removals(outcomes: dict[int, object]) -> None:
    """Raises the first failure, other than that a file was missing."""
    for outcome in outcomes.values():
        if isinstance(outcome, OSError) and outcome.errno != errno.ENOENT:
            try:
                raise outcome
            finally:
                # Or the traceback's cycle would keep the callers' views.
                outcomes.clear()
                del outcome


class Pool:
    """An open pool; see famfs.open(). Paths are from its root, with or without a leading slash.

    Threads may share it. A forked child, and a process that unpickles it, join for themselves when
    they first use it.
    """

    def __init__(self, pool: Path, host: str | None = None, *, readonly: bool = False,
                 _shares: bool = False) -> None:
        self.path = str(pathlib.Path(os.fsdecode(pool)).absolute())
        self.host = host if host is not None else os.environ.get("FAMFS_HOST") or None
        self.readonly = readonly
        self._shares, self._is_closed = _shares, False
        self._uuid: str | None = None
        self._known: Handle | None = None
        self._umask = 0
        if not _shares:
            self._join()

    def _join(self) -> Handle:
        if self._is_closed:
            raise ValueError("the pool is closed")
        handle = (_shared.handle_for if self._shares else Handle)(self.path, self.host,
                                                                  self.readonly)
        uuid = handle.describe()[0]
        if self._uuid not in (None, uuid):
            raise error(errno.ENODEV, self.path, "this is not the pool that was opened")
        self._uuid, self._umask, self._known = uuid, read_umask(), handle
        return handle

    @property
    def _handle(self) -> Handle:
        handle = self._known
        return handle if handle and handle.usable and not self._is_closed else self._join()

    @property
    def closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        """Views, readers and locks stay valid, and the host leaves when the last of them goes."""
        self._is_closed = True
        handle, self._known = self._known, None
        if handle and not self._shares:
            handle.close()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (f"<famfs.Pool {self.path!r}{f' as {self.host!r}' if self.host else ''}"
                f"{', closed' if self._is_closed else ''}>")

    def __reduce__(self) -> tuple[Callable[..., "Pool"], tuple[object, ...]]:
        if self._is_closed:
            raise ValueError("the pool is closed")
        return _unpickle, (self.path, self.host, self.readonly, self._uuid, _shared.boot_id(),
                           os.environ.get("FAMFS_HOST"))

    # ---- Values ----

    def put(self, path: Path, value: Value, *, replace: bool = True, threads: int = 0) -> None:
        """Stores a buffer, or a list of them end to end. Every host sees all of it or none.

        Missing parents are made. `threads` copy a large value; 0 chooses.
        """
        _put.put(self._handle, self._umask, ((path, value),), replace, threads)

    def put_many(self, values: Mapping[_Key, Value] | Iterable[tuple[Path, Value]], *,
                 replace: bool = True, threads: int = 0) -> None:
        """put() for each, in two commits for many. It stores all that it can before it raises."""
        pairs = values.items() if isinstance(values, Mapping) else values
        _put.put(self._handle, self._umask, pairs, replace, threads)

    def create(self, path: Path, size: int, *, replace: bool = True) -> Draft:
        """A value of zeros to fill in place: `with pool.create(path, size) as buffer:`.

        It is published at the end of the block, or dropped if that raises.
        """
        return Draft(self._handle, self._umask, path, size, replace)

    def get(self, path: Path) -> memoryview:
        """A read-only view of the shared memory, which is valid for as long as it is referenced."""
        return self._read(path, self._handle.get)

    def _read(self, path: Path, read: Callable[[Path], _Result]) -> _Result:
        """Nobody waits for a handle that may not write, so a file can go while it reads."""
        gone = None
        while True:
            try:
                return read(path)
            except OSError as failure:
                if failure.errno != errno.ESTALE or (found := self.stat(path).id) == gone:
                    raise
                gone = found

    def get_many(self, paths: Iterable[Path]) -> list[memoryview | None]:
        """get() for each, with None for those that are missing."""
        handle, paths = self._handle, list(_many(paths))
        views: list[memoryview | None] = []
        for path, is_there in zip(paths, handle.exists(paths)):
            try:
                views.append(self._read(path, handle.get) if is_there else None)
            except (FileNotFoundError, NotADirectoryError):
                views.append(None)
        return views

    def get_into(self, path: Path, buffer: "WriteableBuffer") -> int:
        """Copies a value to the start of `buffer`, which must have room. Returns its size."""
        def read(path: Path) -> int:
            with contextlib.closing(self._handle.open(path)) as file:
                if (size := file.stat().size) > target.nbytes:
                    raise ValueError(f"{path!r} has {size} bytes, and the buffer {target.nbytes}")
                return file.read_into(target, 0)

        with memoryview(buffer) as target:
            return self._read(path, read)

    def wait(self, path: Path, timeout: float | None = None) -> memoryview:
        """get(), as soon as some host has put it."""
        for _ in tries(timeout):
            with contextlib.suppress(FileNotFoundError):
                return self.get(path)
        raise error(errno.ETIMEDOUT, path, "no host has put it")

    def exists(self, path: Path) -> bool:
        """This is no use of the file, as far as eviction goes."""
        return self._handle.exists((path,))[0]

    def __contains__(self, path: object) -> bool:
        return self.exists(cast(Path, path))

    def exists_many(self, paths: Iterable[Path]) -> list[bool]:
        return self._handle.exists(_many(paths))

    def remove(self, path: Path, *, missing_ok: bool = False) -> None:
        if not self.remove_many((path,))[0] and not missing_ok:
            raise error(errno.ENOENT, path)

    def remove_many(self, paths: Iterable[Path]) -> list[bool]:
        """Says of each file whether it was there. It removes all that it can before it raises."""
        handle, paths = self._handle, list(_many(paths))
        places = [split(path) for path in paths]
        dirs: dict[bytes, int] = {}
        outcomes: dict[int, object] = {}
        changes: dict[int, Change] = {}
        for i, (path, (head, name)) in enumerate(zip(paths, places)):
            try:
                if os.fsencode(path).endswith(b"/"):
                    handle.stat(path)
                if head not in dirs:
                    dirs[head] = directory(handle, head, path)
                changes[i] = Change(_native.UNLINK, path, dirs[head], name)
            except OSError as failure:
                outcomes[i] = failure.with_traceback(None)
        outcomes.update(zip(changes, self._commit_all(list(changes.values()))))
        _check_removals(outcomes)
        return [outcomes[i] is None for i in range(len(paths))]

    def _commit_all(self, changes: list[Change]) -> list[object]:
        return [outcome for at in range(0, len(changes), AT_ONCE)
                for outcome in self._handle.commit(tuple(changes[at:at + AT_ONCE]))]

    @overload
    def open(self, path: Path, mode: Literal["rb"] = ...) -> Reader: ...
    @overload
    def open(self, path: Path,
             mode: Literal["wb", "xb", "ab", "r+b", "w+b", "x+b", "a+b"]) -> Writer: ...
    @overload
    def open(self, path: Path, mode: str) -> Reader | Writer: ...

    def open(self, path: Path, mode: str = "rb") -> Reader | Writer:
        """A binary file object. With "w" or "x" the file appears, whole, when it is closed."""
        if mode == "rb":
            return Reader(self._handle, path)
        if mode.replace("b+", "+b") not in _WRITE_MODES:
            raise ValueError(f"the mode is rb or one of {', '.join(_WRITE_MODES)}, not {mode!r}")
        return Writer(self._handle, self._umask, path, mode)

    # ---- Directories ----

    def stat(self, path: Path, *, follow_symlinks: bool = True) -> Stat:
        return self._handle.stat(path, follow_symlinks)

    def scandir(self, path: Path = "/") -> dict[str, Stat]:
        """A directory at one moment, by name. Symlinks are not followed."""
        return {os.fsdecode(name): found for name, found in self._handle.list(path)}

    def listdir(self, path: Path = "/") -> list[str]:
        """Sorted. os.fsencode() gives a name's bytes."""
        return sorted(self.scandir(path))

    def mkdir(self, path: Path, *, parents: bool = False, exist_ok: bool = False) -> None:
        handle, (head, name) = self._handle, split(path)
        mode = 0o777 & ~self._umask
        parent = directory(handle, head, path, mode if parents else None)
        try:
            commit_one(handle, Change(_native.MKDIR, path, parent, name, mode=mode))
        except FileExistsError:
            if not exist_ok or not self.exists(os.fsencode(path) + b"/"):
                raise

    def rmdir(self, path: Path) -> None:
        handle, (head, name) = self._handle, split(path)
        commit_one(handle, Change(_native.RMDIR, path, directory(handle, head, path), name))

    def rmtree(self, path: Path) -> None:
        """Removes a directory and all in it, following no symlink. The root is only emptied."""
        if not os.fspath(path):
            raise error(errno.ENOENT, path, "the path is empty; the root is '/'")
        handle, (head, name) = self._handle, split(path)
        top = handle.stat(head + name, False)
        if not stat.S_ISDIR(top.mode):
            raise error(errno.ENOTDIR, path)
        if name in (b".", b"..") and top.id != _native.ROOT:
            raise error(errno.EINVAL, path, "the path must end with the directory's name")
        changes = [] if top.id == _native.ROOT else [
            Change(_native.RMDIR, path, directory(handle, head, path), name)]
        folders = [(head + name, top.id)]
        for folder, folder_id in folders:
            with contextlib.suppress(FileNotFoundError):
                for name, found in handle.list(folder):
                    inner, is_dir = folder + b"/" + name, stat.S_ISDIR(found.mode)
                    changes.append(Change(_native.RMDIR if is_dir else _native.UNLINK,
                                          os.fsdecode(inner), folder_id, name))
                    if is_dir:
                        folders.append((inner, found.id))
        _check_removals(dict(enumerate(self._commit_all(changes[::-1]))))

    def rename(self, source: Path, target: Path, *, replace: bool = True) -> None:
        handle, (head, name), (to_head, to_name) = self._handle, split(source), split(target)
        try:
            if os.fsencode(source).endswith(b"/") or os.fsencode(target).endswith(b"/"):
                directory(handle, head + name + b"/", source)
            commit_one(handle, Change(
                _native.RENAME, source, directory(handle, head, source), name,
                0 if replace else _native.NOREPLACE, to_dir=directory(handle, to_head, source),
                to_name=to_name))
        except OSError as failure:
            failure.filename2 = target
            raise

    # ---- Space ----

    def usage(self) -> Usage:
        return Usage(*self._handle.describe()[1:])

    def set_quota(self, path: Path, limit: int | None, *, evict: bool = False) -> None:
        """Limits a directory's tree to so many bytes on all hosts together; None ends that.

        With `evict`, the files that were used longest ago make room. Without, a put past the limit
        fails with EDQUOT. A missing directory is made.
        """
        if limit is not None and limit <= 0:
            raise ValueError("a quota is at least one byte; None clears it")
        handle = self._handle
        if limit:
            directory(handle, os.fsencode(path) + b"/", path, 0o777 & ~self._umask)
        handle.set_quota(path, limit or 0, _native.QUOTA_EVICT if evict and limit else 0)

    def quota(self, path: Path) -> Quota | None:
        """The nearest quota at or above the path."""
        if not (found := self._handle.quota(path)):
            return None
        top, limit, used, free, flags = found
        return Quota(os.fsdecode(top), limit, used, free, bool(flags & _native.QUOTA_EVICT))

    def set_kept(self, path: Path, kept: bool = True) -> None:
        """Marks a file or a tree never to be evicted."""
        self._handle.set_kept(path, kept)

    # ---- Between hosts ----

    def lock(self, path: Path, *, shared: bool = False, timeout: float | None = None) -> Lock:
        """Takes flock(2) on a file or directory across hosts, or raises TimeoutError.

        A missing file is made. The lock lasts until it is released or dropped, or the process ends.
        """
        return Lock(self._handle, self._umask, path, shared, timeout)

    def watch(self, path: Path = "/") -> Watch:
        """Queues the changes under a directory from now on."""
        return Watch(self._handle, path, lambda: self._is_closed)


def _unpickle(path: str, host: str | None, readonly: bool, uuid: str | None, boot_id: str,
              senders_default: str | None) -> Pool:
    """A host's name stays on its machine, and gives way to a $FAMFS_HOST that is the receiver's."""
    is_same_host = (boot_id == _shared.boot_id()
                    and os.environ.get("FAMFS_HOST") in (None, senders_default))
    pool = Pool(path, host if is_same_host else None, readonly=readonly, _shares=True)
    pool._uuid = uuid
    return pool
