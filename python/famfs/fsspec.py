# SPDX-License-Identifier: LGPL-2.1-or-later
"""A pool as an fsspec file system, for pandas, pyarrow, DuckDB and Dask.

A URL is famfs://POOL:/PATH, as in famfs:///dev/dax0.0:/data/table.parquet. With the storage option
`pool`, or with $FAMFS_POOL, famfs://PATH will do.
"""
import datetime
import errno
import os
import stat
import types
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from fsspec import AbstractFileSystem

from famfs._changes import Path, error
from famfs._files import Reader, Writer
from famfs._native import ROOT, Stat
from famfs._pool import Pool
from famfs._put import Value

_SCHEME = "famfs://"


def _parse(url: Path) -> tuple[str | None, str]:
    """The pool, if it names one, and the path."""
    pool, path = None, os.fsdecode(url)
    if path.startswith(_SCHEME):
        before, colon, after = (path.removeprefix(_SCHEME) + "/").partition(":/")
        pool, path = (before, after) if colon else (None, before)
    return pool, "/" + "/".join(name for name in path.split("/") if name not in ("", "."))


class _ClassOrInstanceMethod:
    """fsspec calls some methods on both."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        return types.MethodType(self.function, owner if instance is None else instance)


class FamfsFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """`pool` is a path or an open Pool; `host` and `readonly` are those of famfs.open().

    Writing makes missing parents, and a file appears whole, when it is closed.
    """

    protocol = "famfs"
    root_marker = "/"
    # The handle is shared instead, which notices a pool that has been made anew.
    cachable = False

    def __init__(self, pool: Path | Pool | None = None, host: str | None = None,
                 readonly: bool = False, **options: Any) -> None:
        super().__init__(**options)
        pool = pool or os.environ.get("FAMFS_POOL")
        if not pool:
            raise ValueError("name the pool: as famfs://POOL:/PATH, by the storage option `pool`, "
                             "or in $FAMFS_POOL")
        if readonly and isinstance(pool, Pool) and not pool.readonly:
            raise ValueError("`readonly` needs a path, or a Pool that was opened read-only")
        self.pool = pool if isinstance(pool, Pool) else Pool(pool, host, readonly=readonly,
                                                             _shares=True)
        # Joins now, so that exists() can't pass a pool that does not open for an empty one.
        if not isinstance(pool, Pool):
            self.pool.usage()

    def __reduce__(self) -> tuple[type, tuple[Pool]]:
        return type(self), (self.pool,)

    @property
    def _fs_token(self) -> str:
        return f"famfs-{self.pool._uuid}"

    @property
    def fsid(self) -> str:
        return self._fs_token

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, str]:
        pool, _ = _parse(path)
        return {"pool": pool} if pool else {}

    @_ClassOrInstanceMethod
    def _strip_protocol(self, url: Path | list[Path]) -> str | list[str]:
        if isinstance(url, list):
            return [self._strip_protocol(each) for each in url]
        pool, path = _parse(url)
        if (pool and isinstance(self, FamfsFileSystem) and pool != self.pool.path
                and os.path.realpath(pool) != os.path.realpath(self.pool.path)):
            raise ValueError(f"{url!r} is not in this file system's pool, {self.pool.path}")
        return path

    def unstrip_protocol(self, name: str) -> str:
        return f"{_SCHEME}{self.pool.path}:{self._strip_protocol(name)}"

    # ---- Names ----

    def _describe(self, path: str, found: Stat) -> dict[str, Any]:
        is_link = stat.S_ISLNK(found.mode)
        if is_link and self.pool.exists(path):
            found = self.pool.stat(path)
        kind = ("directory" if stat.S_ISDIR(found.mode)
                else "file" if stat.S_ISREG(found.mode) else "other")
        return {"name": path, "size": found.size, "type": kind, "islink": is_link,
                "mode": found.mode, "uid": found.uid, "gid": found.gid, "ino": found.id,
                "nlink": found.nlink, "mtime": found.mtime_ns / 1e9,
                "created": found.ctime_ns / 1e9}

    def info(self, path: Path, **kwargs: Any) -> dict[str, Any]:
        name = self._strip_protocol(path)
        try:
            return self._describe(name, self.pool.stat(name, follow_symlinks=False))
        except NotADirectoryError:
            raise error(errno.ENOENT, name) from None

    def ls(self, path: Path, detail: bool = True, **kwargs: Any) -> list[Any]:
        top = self._strip_protocol(path)
        try:
            entries = [self._describe(f"{top.rstrip('/')}/{name}", found)
                       for name, found in sorted(self.pool.scandir(top).items())]
        except NotADirectoryError:
            entries = [self.info(top)]
        for entry in entries:
            # Or a walk, and so a recursive rm(), would leave the tree.
            if entry["islink"] and entry["type"] == "directory":
                entry["type"] = "link"
        return entries if detail else [entry["name"] for entry in entries]

    def exists(self, path: Path, **kwargs: Any) -> bool:
        return self.pool.exists(self._strip_protocol(path))

    def modified(self, path: Path) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.timezone.utc)

    def created(self, path: Path) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["created"], datetime.timezone.utc)

    def mkdir(self, path: Path, create_parents: bool = True, **kwargs: Any) -> None:
        self.pool.mkdir(self._strip_protocol(path), parents=create_parents)

    def makedirs(self, path: Path, exist_ok: bool = False) -> None:
        self.pool.mkdir(self._strip_protocol(path), parents=True, exist_ok=exist_ok)

    def rmdir(self, path: Path) -> None:
        self.pool.rmdir(self._strip_protocol(path))

    def rm_file(self, path: Path) -> None:
        self.pool.remove(self._strip_protocol(path))

    def _is_real_directory(self, path: str) -> bool:
        return stat.S_ISDIR(self.pool.stat(path, follow_symlinks=False).mode)

    def _matches(self, path: Path) -> list[str]:
        """A name that exists stands for itself, even if it looks like a pattern."""
        name = self._strip_protocol(path)
        if any(magic in name for magic in "*?[") and not self.pool.exists(name):
            return list(self.expand_path(name))
        return [name]

    def rm(self, path: Path | list[Path], recursive: bool = False,
           maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            names = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)
        else:
            names = [name for each in (path if isinstance(path, (list, tuple, set)) else [path])
                     for name in self._matches(each)]
        for name in sorted(set(names), reverse=True):
            if not recursive or not self._is_real_directory(name):
                self.pool.remove(name)
            elif maxdepth is None:
                self.pool.rmtree(name)
            elif not self.pool.scandir(name):
                self.pool.rmdir(name)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None,
           **kwargs: Any) -> None:
        """A rename where one will do, and otherwise a copy."""
        if not isinstance(path1, list) and not isinstance(path2, list):
            sources, target = self._matches(path1), self._strip_protocol(path2)
            if maxdepth is None and self.exists(path1) and self._rename(path1, path2):
                return
            # The removal that follows the copy would take both.
            if any(self._parent(name) == target or f"{target}/".startswith(f"{name}/")
                   for name in sources):
                raise error(errno.EINVAL, path1, f"it can't be moved onto or into itself, {target}")
        elif path1 == path2:
            return
        self._check_move(path1, path2, recursive, maxdepth)
        super().mv(path1, path2, recursive=recursive, maxdepth=maxdepth, **kwargs)

    def _ids_above(self, path: str) -> set[int]:
        """Of what is there now, and of the directories that it would really lie in."""
        ids = {self.pool.stat(path, follow_symlinks=False).id} if self.exists(path) else set()
        above = next(filter(self.isdir, map(str, PurePosixPath(path).parents)))
        while (found := self.pool.stat(above).id) != ROOT:
            ids.add(found)
            above += "/.."
        return ids

    def _check_move(self, path1: Any, path2: Any, recursive: bool, maxdepth: int | None) -> None:
        """fsspec copies, and then removes the sources, whatever the copy did with them.

        Its versions differ in what goes where, so a trial that copies nothing finds that out.
        """
        def note(source: Path, target: Path, **kwargs: Any) -> None:
            origins[self._strip_protocol(target)] = self._strip_protocol(source)

        origins: dict[str, str] = {}
        trial = FamfsFileSystem(self.pool)
        setattr(trial, "cp_file", note)
        trial.copy(path1, path2, recursive=recursive, maxdepth=maxdepth)
        sources = {name for each in (path1 if isinstance(path1, list) else [path1])
                   for name in self._matches(each)}
        # By id too, as a symlink or ".." gives a source another path.
        ids = {self.pool.stat(name, follow_symlinks=False).id for name in sources}
        for target in origins:
            if (not sources.isdisjoint([target, *map(str, PurePosixPath(target).parents)])
                    or not ids.isdisjoint(self._ids_above(target))):
                raise error(errno.EINVAL, target, "it is, or lies in, one of the move's sources")
        copied = set(origins.values())
        trees = set(filter(self._is_real_directory, sources))
        removed = (sources - trees).union(*(map(self.find, trees) if recursive else ()))
        if lost := removed - copied:
            raise error(errno.EINVAL, min(lost), "the move would remove it, and keep no copy")

    def _rename(self, path1: Path, path2: Path) -> bool:
        source, target = self._strip_protocol(path1), self._strip_protocol(path2)
        if source != target and (self.isdir(target) or os.fsdecode(path2).endswith("/")):
            # A trailing slash means a directory's contents.
            if os.fsdecode(path1).endswith("/"):
                return False
            target = f"{target.rstrip('/')}/{source.rpartition('/')[2]}"
        self.makedirs(self._parent(target), exist_ok=True)
        try:
            self.pool.rename(source, target)
        except OSError as failure:
            if failure.errno not in (errno.EXDEV, errno.ENOTEMPTY):
                raise
            return False
        return True

    # ---- Contents ----

    def _open(self, path: Path, mode: str = "rb", block_size: int | None = None,
              autocommit: bool = True, cache_options: object = None,
              **kwargs: Any) -> Reader | Writer:
        file = self.pool.open(self._strip_protocol(path), mode)
        if isinstance(file, Writer):
            file.autocommit = autocommit
        return file

    def view(self, path: Path) -> memoryview:
        """Pool.get(): the file with no copy."""
        return self.pool.get(self._strip_protocol(path))

    def cat_file(self, path: Path, start: int | None = None, end: int | None = None,
                 **kwargs: Any) -> bytes:
        with self.pool.open(self._strip_protocol(path)) as file:
            first, last, _ = slice(start, end).indices(file.size)
            file.seek(first)
            return file.read(max(last - first, 0))

    def pipe_file(self, path: Path, value: Value, mode: str = "overwrite", **kwargs: Any) -> None:
        if not self._intrans:
            return self.pool.put(self._strip_protocol(path), value, replace=mode != "create")
        with self.open(path, "xb" if mode == "create" else "wb") as file:
            file.write(value)

    def pipe(self, path: Any, value: Any = None, **kwargs: Any) -> None:
        if not isinstance(path, dict) or self._intrans:
            super().pipe(path, value, **kwargs)
        else:
            self.pool.put_many([(self._strip_protocol(name), each) for name, each in path.items()],
                               replace=kwargs.get("mode") != "create")

    def cp_file(self, path1: Path, path2: Path, **kwargs: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            self.pipe_file(path2, self.view(path1))
