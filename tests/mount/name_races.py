# SPDX-License-Identifier: LGPL-2.1-or-later
"""name_races.py SECONDS A B: one host changes names while another uses them, through two mounts."""
import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable

seconds, a, b = float(sys.argv[1]), sys.argv[2], sys.argv[3]


def race(theirs: Callable[[], object], ours: Callable[[], object],
         allowed: tuple[int, ...] = ()) -> None:
    end = time.monotonic() + seconds
    if not os.fork():
        while time.monotonic() < end:
            with contextlib.suppress(OSError):
                theirs()
        os._exit(0)
    try:
        while time.monotonic() < end:
            try:
                ours()
            except OSError as error:
                assert error.errno in allowed, f"{ours.__name__}: {error}"
    finally:
        os.wait()


def replace() -> None:
    with open(f"{a}/new", "w") as file:
        file.write("whole")
    os.rename(f"{a}/new", f"{a}/config")


def read_config() -> None:
    with open(f"{b}/config") as file:
        assert file.read() == "whole"
    os.chmod(f"{b}/config", 0o600)


def make_and_remove(top: str = b) -> None:
    os.close(os.open(f"{top}/lock", os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{top}/lock")


def trade_directories() -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(f"{a}/empty")
    os.rename(f"{a}/full", f"{a}/name")
    os.rename(f"{a}/name", f"{a}/full")
    os.rename(f"{a}/empty", f"{a}/name")
    os.rmdir(f"{a}/name")


def remove_directory() -> None:
    os.rmdir(f"{b}/name")


replace()
race(replace, read_config)
race(lambda: make_and_remove(a), make_and_remove)

# The kernel must not take the directory that it looked up for the one that was removed.
os.makedirs(f"{a}/full/inside")
full = os.open(f"{b}/full", os.O_RDONLY)
race(trade_directories, remove_directory, (errno.ENOENT, errno.ENOTEMPTY))
assert os.listdir(full) == ["inside"]

# Each mkdir makes one directory, however soon another host removes it.
made = os.open("made", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
removed = os.open("removed", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def remove_once() -> None:
    os.rmdir(f"{a}/once")
    os.write(removed, b".")


def make_once() -> None:
    os.mkdir(f"{b}/once")
    os.write(made, b".")


race(remove_once, make_once, (errno.EEXIST,))
assert os.fstat(made).st_size == os.fstat(removed).st_size + os.path.exists(f"{a}/once")

os.makedirs(f"{a}/before/here")
os.chdir(f"{b}/before/here")
os.rename(f"{a}/before", f"{a}/after")
deadline = time.monotonic() + 30
while os.getcwd() != f"{b}/after/here":
    assert time.monotonic() < deadline, f"the current directory is still {os.getcwd()}"
    time.sleep(0.01)
