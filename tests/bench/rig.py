# SPDX-License-Identifier: LGPL-2.1-or-later
"""What the native benchmarks share. They run in a directory with two empty file systems:
huge/, a tmpfs with huge pages that stands in for DAX memory, and plain/, an ordinary tmpfs."""
import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator

from figures import Figure

MIB = 1 << 20
GIB = 1 << 30
ROUNDS = int(os.environ.get("ROUNDS", "5"))


def environment(host: str) -> dict[str, str]:
    return {**os.environ, "FAMFS_HOST": host}


def run(command: str, host: str = "a") -> str:
    return subprocess.run(command.split(), env=environment(host), check=True, text=True,
                          stdout=subprocess.PIPE).stdout


def measured(command: str) -> float:
    """The first figure that the command prints."""
    return float(run(command).split()[0])


def timed(command: str) -> float:
    """Nanoseconds from the start of its process to the end."""
    words, env = command.split(), environment("a")
    start = time.perf_counter_ns()
    subprocess.run(words, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter_ns() - start


def in_turn(*contestants: Callable[[], float], rounds: int = ROUNDS,
            warm_up: bool = True) -> list[Figure]:
    """They take turns, so that a change in the machine's load falls on all alike."""
    results = [[contestant() for contestant in contestants] for _ in range(rounds + warm_up)]
    return [Figure.of(list(samples)) for samples in zip(*results[warm_up:])]


def new_file(path: str, size: int) -> str:
    block = os.urandom(MIB)
    with open(path, "wb") as file:
        for at in range(0, size, MIB):
            file.write(block[:size - at])
    return path


def new_pool(name: str, size: int, sparse: bool = False, famfs: str = "famfs") -> str:
    """Unless sparse, its memory exists beforehand, as a device's does."""
    path = f"huge/{name}"
    if not sparse:
        new_file(path, size)
    run(f"{famfs} mkfs -q -f -s {size} {path}")
    return path


@contextlib.contextmanager
def mounted(pool: str, host: str = "a", options: str = "", famfs: str = "famfs") -> Iterator[str]:
    folder = os.path.abspath(f"{pool}.{host}")
    os.makedirs(folder, exist_ok=True)
    run(f"{famfs} mount --fuse {options} {pool} {os.path.relpath(folder)}", host)
    try:
        yield os.path.relpath(folder)
    finally:
        run(f"{famfs} umount {os.path.relpath(folder)}", host)


@contextlib.contextmanager
def started(command: str, hosts: list[str]) -> Iterator[list[float]]:
    """Starts it as each host, and waits until all are ready. On leaving, lets them all go on,
    and puts what they print in the list. `{}` in the command is the host's index."""
    figures: list[float] = []
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(subprocess.Popen(
            command.format(n).split(), env=environment(host), text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)) for n, host in enumerate(hosts)]
        for job in jobs:
            assert job.stdout
            job.stdout.readline()
        yield figures
        for job in jobs:
            assert job.stdin
            job.stdin.close()
        for job in jobs:
            assert job.stdout
            figures += map(float, job.stdout.read().split())
            if job.wait():
                raise subprocess.CalledProcessError(job.returncode, command)
