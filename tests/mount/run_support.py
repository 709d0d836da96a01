# SPDX-License-Identifier: LGPL-2.1-or-later
"""For cases that run under famfs run, beside the mounts a/ and b/ of one pool."""
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

MIB = 1 << 20
SERVER = int(os.environ["SERVER"])
PLAIN = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t] + [ctypes.c_int] * 3 + [ctypes.c_long]
libc.fdopen.restype = ctypes.c_void_p


def plain(*command: str) -> bytes:
    return subprocess.run(command, env=PLAIN, check=True, stdout=subprocess.PIPE).stdout


def new_file(name: str, data: bytes) -> int:
    with open(f"a/{name}", "wb") as file:
        file.write(data)
    return os.open(f"a/{name}", os.O_RDWR)


def pinned() -> int:
    return int(json.loads(plain("famfs", "df", "--json", "pool"))["pinned"])


def eventually(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def server_stopped() -> Iterator[None]:
    """Whatever asks the server meanwhile would hang, so it is woken, and the test fails."""
    woken = threading.Timer(20, os.kill, (SERVER, signal.SIGCONT))
    os.kill(SERVER, signal.SIGSTOP)
    woken.start()
    yield
    in_time = woken.is_alive()
    woken.cancel()
    os.kill(SERVER, signal.SIGCONT)
    assert in_time, "a call went to the server"
