# SPDX-License-Identifier: LGPL-2.1-or-later
"""From paths to the library's changes, which name a directory by its id."""
import errno
import os
from typing import NamedTuple

from famfs import _native
from famfs._native import File, Handle

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

NAME_MAX = 255
AT_ONCE = 1024  # changes in one commit, for which other hosts wait


class Change(NamedTuple):
    """As struct famfs_change. `path` is for messages."""

    kind: int
    path: Path
    dir: int
    name: bytes = b""
    flags: int = 0
    mode: int = 0
    size: int = 0
    draft: File | None = None
    to_dir: int = 0
    to_name: bytes = b""


def error(code: int, path: Path, why: str | None = None) -> OSError:
    return OSError(code, why or os.strerror(code), path)


def commit_one(handle: Handle, change: Change) -> File | None:
    [outcome] = handle.commit((change,))
    if isinstance(outcome, OSError):
        try:
            raise outcome
        finally:
            del outcome  # or the traceback's cycle would keep the callers' views
    return outcome


def split(path: Path) -> tuple[bytes, bytes]:
    """The directory, which ends with a slash, and the name in it. The root's name is "."."""
    head, _, name = os.fsencode(path).rstrip(b"/").rpartition(b"/")
    return head + b"/", name or b"."


def split_file(path: Path) -> tuple[bytes, bytes]:
    """The same for a file that is to be made, before space is taken for it."""
    head, _, name = os.fsencode(path).rpartition(b"/")
    if name in (b"", b".", b".."):
        raise error(errno.EISDIR, path, "a file's path must end with a name")
    if len(name) > NAME_MAX:
        raise error(errno.ENAMETOOLONG, path, f"File name too long (the limit is {NAME_MAX} bytes)")
    if b"\0" in name or b"\0" in head:
        raise ValueError("embedded null byte")
    return head + b"/", name


def directory(handle: Handle, head: bytes, path: Path, make_with: int | None = None) -> int:
    """The id of `head`. With a mode, it is made if it is missing, as are its parents."""
    missing: list[tuple[bytes, bytes]] = []
    try:
        while True:
            try:
                found = handle.stat(head).id
                break
            except FileNotFoundError:
                if make_with is None:
                    raise
                parent, name = split(head)
                missing.append((head, name))
                head = parent
        for head, name in reversed(missing):
            try:
                commit_one(handle, Change(_native.MKDIR, path, found, name, mode=make_with or 0))
            except FileExistsError:
                pass
            found = handle.stat(head).id
    except OSError as failure:
        failure.filename = path
        raise
    return found


def read_umask() -> int:
    """os.umask() can only read it by setting it, which other threads would see."""
    with open("/proc/self/status", "rb") as status:
        return next((int(line.split()[1], 8) for line in status if line.startswith(b"Umask:")),
                    0o022)
