# SPDX-License-Identifier: LGPL-2.1-or-later
"""What the package's tests share: a pool with two hosts, known bytes, and child processes."""
import contextlib
import errno
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess

import famfs

KIB, MIB = 1 << 10, 1 << 20
PATIENCE = int(os.environ.get("PATIENCE", "60"))  # only keeps a failure from hanging
FORK = multiprocessing.get_context("fork")


def bytes_of(seed: object, size: int) -> bytes:
    """No two seeds give the same, and it does not repeat by the page."""
    block = random.Random(repr(seed)).randbytes(min(size, 1021))
    return (block * (size // 1021 + 1))[:size]


def address_of(buffer: memoryview) -> int:
    import numpy

    return int(numpy.frombuffer(buffer, "u1").ctypes.data)


class PoolCase(unittest.TestCase):
    """`a` and `b` are two hosts. The pool must pass fsck afterwards."""

    SIZE = 64 * MIB

    def setUp(self) -> None:
        self.folder = self.enterContext(tempfile.TemporaryDirectory(dir="/dev/shm"))
        self.path = f"{self.folder}/pool"
        famfs.mkfs(self.path, self.SIZE)
        self.addCleanup(self.check_pool)
        self.a = self.enterContext(famfs.open(self.path, "a"))
        self.b = self.enterContext(famfs.open(self.path, "b"))

    def check_pool(self) -> None:
        self.cli("fsck", self.path)

    def cli(self, *words: str) -> str:
        done = subprocess.run(["famfs", *words], capture_output=True, text=True,
                              env={**os.environ, "LD_PRELOAD": ""})
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    @contextlib.contextmanager
    def fails(self, code: int, path: object = None) -> Iterator[None]:
        with self.assertRaises(OSError) as caught:
            yield
        self.assertEqual(caught.exception.errno, code, caught.exception)
        if path is not None:
            self.assertEqual(caught.exception.filename, path)

    def holds(self, buffer: memoryview | bytes | None, expected: bytes) -> None:
        assert buffer is not None
        self.assertTrue(bytes(buffer) == expected, "it has other bytes")

    def eventually(self, condition: Callable[[], object]) -> None:
        end = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), end, "it never came true")
            time.sleep(0.002)

    def start(self, run: Callable[..., None], *args: object) -> BaseProcess:
        child = FORK.Process(target=run, args=args)
        child.start()
        self.addCleanup(child.join)
        self.addCleanup(child.kill)
        return child

    def succeeds(self, child: BaseProcess) -> None:
        child.join(PATIENCE)
        self.assertEqual(child.exitcode, 0)

    def overwrite_free_space(self, pool: famfs.Pool) -> None:
        """Whatever is not pinned gets other bytes."""
        junk = b"\xee" * (2 * MIB)
        with self.fails(errno.ENOSPC):
            for n in range(self.SIZE // len(junk)):
                pool.put(f"junk/{n}", junk)
        pool.rmtree("junk")
