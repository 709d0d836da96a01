# SPDX-License-Identifier: LGPL-2.1-or-later
"""Calls on files, for the cases on mounts and in guests."""
import ctypes
import fcntl
import os
import struct
from typing import Any, Callable, Optional

KIB, MIB = 1 << 10, 1 << 20
KEEP_SIZE, PUNCH = 1, 3
libc = ctypes.CDLL(None, use_errno=True)
Range = Optional[tuple[int, int, int]]


def fails(code: int, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        function(*arguments)
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"{function.__name__}{arguments} succeeded")


def put(path: str, data: bytes = b"") -> None:
    with open(path, "wb") as file:
        file.write(data)


def get(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def rw(path: str, flags: int = 0) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o644)


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    assert not libc.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length))


def lock(fd: int, kind: int, start: int = 0, length: int = 0, command: int = fcntl.F_SETLK) -> Range:
    found = fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, 0, start, length, 0))
    kind, _, start, length, _ = struct.unpack("hhqqi4x", found)
    return (kind, start, length) if kind != fcntl.F_UNLCK else None
