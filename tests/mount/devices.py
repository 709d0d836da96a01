# SPDX-License-Identifier: LGPL-2.1-or-later
"""One program under famfs run, which outlasts changes of its pool's devices.

Usage: devices.py. It is told of each step on its input, and answers on its output.
"""
import ctypes
import glob
import mmap
import os
import subprocess
import sys

from run_support import MIB, PLAIN, eventually, plain, server_stopped


def mapped_from(view: mmap.mmap) -> list[tuple[str, bool]]:
    """For each part: its file, and whether huge pages can map it."""
    start = ctypes.addressof(ctypes.c_char.from_buffer(view))
    parts = []
    with open("/proc/self/maps") as maps:
        for words in map(str.split, maps):
            at = int(words[0].split("-")[0], 16)
            if start <= at < start + len(view):
                parts.append((os.path.basename(words[5]), not (at | int(words[2], 16)) % (2 * MIB)))
    return parts


def use(name: str, devices: set[str]) -> None:
    """Reads, writes and maps the file in the pool, and gives way to the kernel."""
    data = bytearray(plain("cat", f"b/{name}"))
    with open(f"a/{name}", "r+b", buffering=0) as file:
        fd = file.fileno()
        assert os.pread(fd, len(data), 0) == data
        os.pwrite(fd, data, 0)
        with mmap.mmap(fd, 0) as view:
            parts = mapped_from(view)
            assert {part[0] for part in parts} == devices and all(part[1] for part in parts), parts
            assert view[:] == data
            for at in range(2 * MIB - 2, len(data) - 4, 2 * MIB):
                view[at:at + 4] = data[at:at + 4] = os.urandom(4)
            assert plain("cat", f"a/{name}") == data
            assert {part[0] for part in mapped_from(view)} == {name}
            view[-1] = data[-1] = data[-1] ^ 1
    assert plain("cat", f"b/{name}") == data


def read_directly(name: str) -> None:
    data = plain("cat", f"b/{name}")
    with open(f"a/{name}", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), len(data), 0) == data
        with server_stopped():
            assert os.pread(file.fileno(), len(data), 0) == data


def is_waited_for(name: str) -> None:
    """While it is stopped, it must not pass for a program that is dying."""
    with open(f"a/{name}", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        assert name not in {part[0] for part in mapped_from(view)}
        script = ('kill -STOP $PPID; until grep -q "^State:.T" /proc/$PPID/status; do :; done; '
                  'head -c 1 "$0" >/dev/null & sleep 0.5; kill -0 $!; waits=$?; '
                  "kill -CONT $PPID; wait; exit $waits")
        subprocess.run(["bash", "-c", script, f"a/{name}"], env=PLAIN, check=True)


def has(path: str) -> bool:
    with open("/proc/self/maps") as maps:
        return any(line.endswith(f" {path}\n") for line in maps) or any(
            os.path.realpath(fd) == path for fd in glob.glob("/proc/self/task/*/fd/*"))


for step, name, *devices in map(str.split, sys.stdin):
    if step == "use":
        use(name, set(devices))
    elif step == "read":
        read_directly(name)
    elif step == "stop":
        is_waited_for(name)
    else:
        eventually(lambda: not has(os.path.abspath(name)))
    print("ok", flush=True)
