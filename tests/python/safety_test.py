# SPDX-License-Identifier: LGPL-2.1-or-later
"""What Python users take for granted: views that last, threads, signals, fork and pickle."""
import concurrent.futures
import contextlib
import errno
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from unittest import mock

import numpy
from support import FORK, MIB, PATIENCE, PoolCase, bytes_of

import famfs

VALUE = bytes_of("value", 4 * MIB)


def read_elsewhere(pool: famfs.Pool) -> bytes:
    pool.put("reply", b"written there")
    return bytes(pool.get("f"))


class Safety(PoolCase):
    def has_joined(self, host: str) -> bool:
        return any({host, "joined"} <= set(line.split())
                   for line in self.cli("hosts", self.path).splitlines())

    def test_a_view_outlasts_removal_and_close(self) -> None:
        self.a.put("f", VALUE)
        array = numpy.frombuffer(self.b.get("f")[1:], "u1")
        self.b.close()
        self.assertRaisesRegex(ValueError, "closed", self.b.get, "f")
        self.a.remove("f")
        self.overwrite_free_space(self.a)
        self.holds(array.tobytes(), VALUE[1:])
        self.assertTrue(self.has_joined("b"))
        del array
        self.assertFalse(self.has_joined("b"))
        self.a.put("all", bytes(self.a.usage().size - self.a.usage().used - MIB))

    def test_a_failed_removal_keeps_none_of_the_callers_views(self) -> None:
        def caller(path: str) -> weakref.ref[memoryview]:
            view = self.a.get("d/f")
            with contextlib.suppress(IsADirectoryError):
                self.a.remove(path, missing_ok=True)
            return weakref.ref(view)

        self.a.put("d/f", b"value")
        gc.disable()
        self.addCleanup(gc.enable)
        for path in ("none/f", "d"):
            with self.subTest(path=path):
                self.assertIsNone(caller(path)())

    def test_a_childs_view_outlasts_its_parents(self) -> None:
        def child() -> None:
            # As a daemon does, but for the pipe that multiprocessing needs.
            for fd in map(int, os.listdir("/proc/self/fd")):
                if "famfs" in os.path.realpath(f"/proc/self/fd/{fd}"):
                    os.close(fd)
            go.wait()
            self.holds(views.pop(), VALUE)
            dropped.set()
            time.sleep(PATIENCE)

        go, dropped = FORK.Event(), FORK.Event()
        self.a.put("f", VALUE)
        views = [self.b.get("f")]
        self.start(child)
        views.clear()
        self.b.close()
        self.a.remove("f")
        self.overwrite_free_space(self.a)
        go.set()
        self.assertTrue(dropped.wait(PATIENCE))
        self.eventually(lambda: not self.a.usage().pinned)

    def test_a_childs_view_outlasts_its_parent(self) -> None:
        def parent() -> None:
            view = famfs.open(self.path, "c").get("f")
            if not os.fork():
                go.wait(PATIENCE)
                results.put(bytes(view) == VALUE)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)

        go, results = FORK.Event(), FORK.SimpleQueue()
        self.a.put("f", VALUE)
        process = self.start(parent)
        self.eventually(lambda: process.exitcode)
        self.a.remove("f")
        self.overwrite_free_space(self.a)
        go.set()
        self.eventually(lambda: not results.empty())
        self.assertTrue(results.get())

    def test_a_child_joins_for_itself_and_leaves_its_parents_things_alone(self) -> None:
        def child() -> None:
            self.holds(self.a.get("f"), VALUE)
            self.a.put("g", b"child")
            self.assertRaises(ChildProcessError, reader.read)
            self.assertRaises(ChildProcessError, appender.write, b"child")
            lock.release()
            writer.close()
            appender.close()
            self.a.close()

        self.a.put("f", VALUE)
        lock, reader, writer = self.a.lock("lock"), self.a.open("f"), self.a.open("new", "wb")
        appender = self.a.open("log", "ab")
        writer.write(b"once")
        appender.write(b"once")
        self.succeeds(self.start(child))
        self.holds(self.a.get("g"), b"child")
        self.assertRaises(TimeoutError, self.b.lock, "lock", timeout=0)
        self.assertNotIn("new", self.b)
        writer.close()
        appender.close()
        self.holds(self.b.get("new"), b"once")
        self.holds(self.b.get("log"), b"once")
        self.holds(reader.read(), VALUE)

    def test_pickle(self) -> None:
        self.a.put("f", b"value")
        with multiprocessing.get_context("spawn").Pool(1) as workers:
            self.assertEqual(workers.apply(read_elsewhere, (self.b,)), b"value")
        self.holds(self.a.get("reply"), b"written there")
        pickled = pickle.dumps(self.b)
        with pickle.loads(pickled) as first, pickle.loads(pickled) as second:
            self.assertEqual(first.host, "b")
            first.get("f")
            first.close()
            self.holds(second.get("f"), b"value")
        with mock.patch.dict(os.environ, FAMFS_HOST="worker"):
            self.assertEqual(pickle.loads(pickled).host, "worker")
        with mock.patch("famfs._shared.boot_id", return_value="another machine"):
            self.assertEqual(pickle.loads(pickled).host, os.environ.get("FAMFS_HOST"))
        os.remove(self.path)
        famfs.mkfs(self.path, self.SIZE)
        with self.fails(errno.ENODEV):
            pickle.loads(pickled).exists("f")

    def test_threads_read_whole_values_until_the_pool_is_closed_under_them(self) -> None:
        def work(number: int) -> None:
            pool = (self.a, self.b)[number % 2]
            try:
                while True:
                    pool.put("f", bytes([number]) * 70_000)
                    value = bytes(pool.get("f"))
                    self.holds(value, value[:1] * 70_000)
                    done.append(number)
            except ValueError as error:
                self.assertIn("closed", str(error))

        done: list[int] = []
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            jobs = [threads.submit(work, number) for number in range(4)]
            self.eventually(lambda: len(done) > 400 or any(job.done() for job in jobs))
            self.a.close()
            self.b.close()
            for job in jobs:
                job.result()
        del jobs
        self.assertFalse(self.has_joined("a") or self.has_joined("b"))

    def test_calls_leak_neither_references_nor_memory(self) -> None:
        def calls() -> None:
            self.a.put_many([(name, value), (name + "2", [value, value])])
            self.a.get_many([name, "none"])
            self.a.get_into(name, value)
            self.a.scandir("d"), self.a.stat(name), self.a.quota(name), self.a.usage()
            with self.a.watch() as watch, self.a.lock(name), self.a.create("c", 1):
                self.a.remove(name + "2")
                watch.next(0)
            self.assertRaises(OSError, self.a.put, "d", value)
            self.assertRaises(OSError, self.a.get, name + "3")
            self.assertRaises(TypeError, self.a.exists_many, [name, 1])

        def count() -> tuple[int, ...]:
            gc.collect()
            return (sys.getrefcount(name), sys.getrefcount(value), len(os.listdir("/proc/self/fd")),
                    sys.getallocatedblocks())

        name, value = os.path.join("d", "name"), bytearray(100)
        self.a.set_quota("d", MIB)
        for _ in range(20):
            calls()
        before = count()
        for _ in range(100):
            calls()
        after = count()
        self.assertEqual(after[:3], before[:3])
        self.assertLess(after[3] - before[3], 80)
        self.assertTrue(self.has_joined("a"))
        self.a.close()
        self.assertFalse(self.has_joined("a"))


class LongCalls(PoolCase):
    SIZE = 8 << 30  # sparse, and far more than is copied before the signal

    def interrupt(self, when: threading.Event) -> None:
        """From a thread, which runs only if the call has let go of the GIL."""
        def wait() -> None:
            when.wait()
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

        self.addCleanup(signal.signal, signal.SIGINT,
                        signal.signal(signal.SIGINT, signal.default_int_handler))
        thread = threading.Thread(target=wait)
        thread.start()
        self.addCleanup(thread.join)

    def test_ctrl_c_ends_a_put(self) -> None:
        def copied() -> int:
            return os.stat(self.path).st_blocks * 512

        def watch() -> None:
            self.eventually(lambda: copied() > before + 16 * MIB)
            is_copying.set()

        before, is_copying = copied(), threading.Event()
        self.interrupt(is_copying)
        threading.Thread(target=watch).start()
        with self.assertRaises(KeyboardInterrupt):
            self.a.put("f", [VALUE] * 1024, threads=1)
        self.assertLess(copied(), 2 << 30)
        self.assertNotIn("f", self.b)

    def test_ctrl_c_ends_a_wait(self) -> None:
        with self.b.lock("lock"), self.a.watch() as watch:
            waits: list[Callable[[], object]] = [lambda: self.a.lock("lock"), watch.next,
                                                 lambda: self.a.wait("none")]
            for wait in waits:
                is_waiting = threading.Event()
                self.interrupt(is_waiting)
                with self.assertRaises(KeyboardInterrupt):
                    threading.Timer(0.02, is_waiting.set).start()
                    wait()
