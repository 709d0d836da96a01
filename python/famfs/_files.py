# SPDX-License-Identifier: LGPL-2.1-or-later
"""Values that are filled in place, and file objects."""
import contextlib
import errno
import io
import os
import stat
import weakref
from types import TracebackType
from typing import TYPE_CHECKING

from famfs import _native
from famfs._changes import Change, Path, commit_one, directory, error, split_file
from famfs._native import File, Handle

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

BUFFER_SIZE = 64 << 10


class _Unnamed:
    """A file that no other process sees, until it gets its name."""

    def __init__(self, handle: Handle, umask: int, path: Path, size: int, replace: bool) -> None:
        head, name = split_file(path)
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(handle.stat(path, False).mode) or not replace:
                raise error(errno.EISDIR if replace else errno.EEXIST, path)
        parent = directory(handle, head, path, 0o777 & ~umask)
        file = commit_one(handle, Change(_native.DRAFT, path, parent, b"", _native.INHERIT,
                                         0o666 & ~umask, size))
        assert file
        self.handle, self.file, self.pid = handle, file, os.getpid()
        self.naming = Change(_native.PUBLISH, path, parent, name,
                             0 if replace else _native.NOREPLACE, draft=file)

    def publish(self) -> None:
        with contextlib.closing(self.file):
            commit_one(self.handle, self.naming)


class Draft:
    """A new value of zeros, to be filled in place. See Pool.create()."""

    def __init__(self, handle: Handle, umask: int, path: Path, size: int, replace: bool) -> None:
        self._unnamed = _Unnamed(handle, umask, path, size, replace)
        self._is_open = True
        self.buffer: memoryview = self._unnamed.file.map()
        # A torch tensor refers to the view, but does not keep it from being released.
        setattr(weakref.finalize(self.buffer, id, self.buffer.obj), "atexit", False)

    def _end(self) -> None:
        self._is_open = False
        with contextlib.suppress(BufferError):
            self.buffer.release()

    def publish(self) -> None:
        """Gives it its name, on every host at once."""
        if not self._is_open:
            raise ValueError("the draft has been published or discarded")
        self._end()
        self._unnamed.publish()

    def discard(self) -> None:
        """Gives its space back, unless it has been published."""
        self._end()
        self._unnamed.file.close()

    def __enter__(self) -> memoryview:
        return self.buffer

    def __exit__(self, kind: type[BaseException] | None, value: BaseException | None,
                 traceback: TracebackType | None) -> None:
        if kind or self._unnamed.pid != os.getpid():
            self.discard()
        elif self._is_open:
            self.publish()


class _Raw(io.RawIOBase):
    def __init__(self, file: File, path: Path, mode: str) -> None:
        self.file, self.name, self.mode = file, path, mode
        self.position = file.stat().size if "a" in mode else 0
        self.failure: str | None = None
        self.closes_file = True

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return self.mode != "rb"

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError(f"whence value {whence} unsupported")
        offset += (self.file.stat().size if whence == os.SEEK_END
                   else self.position if whence == os.SEEK_CUR else 0)
        if offset < 0:
            raise error(errno.EINVAL, self.name, "can't seek to before the start")
        self.position = offset
        return offset

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self.file.read_into(buffer, self.position)
        self.position += count
        return count

    def readall(self) -> bytes:
        rest = self.file.read(self.position)
        self.position += len(rest)
        return rest

    def write(self, buffer: "ReadableBuffer") -> int:
        try:
            if "a" in self.mode:
                count = self.file.write(buffer)
                self.position = self.file.stat().size
            else:
                count = self.file.write(buffer, self.position)
                self.position += count
        except BaseException as failure:
            self.failure = str(failure) or type(failure).__name__
            raise
        return count

    def truncate(self, size: int | None = None) -> int:
        size = self.position if size is None else size
        self.file.truncate(size)
        return size

    def close(self) -> None:
        super().close()
        if self.closes_file:
            self.file.close()


class Reader(io.BufferedReader):
    """A file that is open for reading. It keeps its bytes when it is removed or replaced."""

    def __init__(self, handle: Handle, path: Path) -> None:
        self._file = handle.open(path)
        found = self._file.stat()
        if stat.S_ISDIR(found.mode):
            self._file.close()
            raise error(errno.EISDIR, path)
        self.size, self._is_partial = found.size, found.partial
        super().__init__(_Raw(self._file, path, "rb"), BUFFER_SIZE)

    def read_buffer(self, size: int | None = -1) -> memoryview:
        """As read(), with no copy. pyarrow calls this where a file has it."""
        # A view would fetch all of a cached file.
        if self._is_partial:
            return memoryview(self.read(size))
        at = self.tell()
        view = self._file.view(at) if size is None or size < 0 else self._file.view(at, size)
        self.seek(at + len(view))
        return view


class Writer(io.BufferedRandom):
    """A file that is open for writing. A new one gets its name, whole, when it is closed.

    With `autocommit` false that waits for commit(), as fsspec's transactions need.
    """

    def __init__(self, handle: Handle, umask: int, path: Path, mode: str) -> None:
        self._unnamed: _Unnamed | None = None
        self.autocommit, self._pid = True, os.getpid()
        if mode[0] == "a":
            create_if_missing(handle, umask, path)
        if mode[0] in "wx":
            self._unnamed = _Unnamed(handle, umask, path, 0, mode[0] == "w")
        file = self._unnamed.file if self._unnamed else handle.open(path, True)
        self._raw = _Raw(file, path, mode)
        self._raw.closes_file = not self._unnamed
        super().__init__(self._raw, BUFFER_SIZE)

    def write(self, buffer: "ReadableBuffer") -> int:
        # Or it would wait in the buffer, which a child's close() drops.
        if self._pid != os.getpid():
            raise error(errno.ECHILD, self.name, "the file was opened by the parent process")
        return super().write(buffer)

    def close(self) -> None:
        # A child must not finish its parent's file.
        if self._pid != os.getpid():
            self.discard()
        elif self.autocommit:
            self.commit()
        else:
            super().close()

    def commit(self) -> None:
        """Closes it, and gives it its name."""
        unnamed, self._unnamed = self._unnamed, None
        with contextlib.closing(unnamed.file) if unnamed else contextlib.nullcontext():
            super().close()
            if unnamed and self._raw.failure:
                raise error(errno.EIO, self.name,
                            f"not stored, as a write failed: {self._raw.failure}")
            if unnamed:
                unnamed.publish()

    def discard(self) -> None:
        """Closes it. A new file is dropped."""
        unnamed, self._unnamed = self._unnamed, None
        if unnamed:
            unnamed.file.close()
        if unnamed or self._pid != os.getpid():
            self._raw.close()
        super().close()

    def __exit__(self, kind: type[BaseException] | None, value: BaseException | None,
                 traceback: TracebackType | None) -> None:
        if kind:
            self.discard()
        else:
            self.close()


def create_if_missing(handle: Handle, umask: int, path: Path) -> None:
    if not handle.exists((path,))[0]:
        head, name = split_file(path)
        parent = directory(handle, head, path, 0o777 & ~umask)
        with contextlib.suppress(FileExistsError):
            commit_one(handle, Change(_native.CREATE, path, parent, name, mode=0o666 & ~umask))
