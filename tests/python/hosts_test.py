# SPDX-License-Identifier: LGPL-2.1-or-later
"""Between hosts: locks, watches and quotas."""
import collections
import errno
import itertools
import os
import random
import signal
import threading

from support import FORK, KIB, MIB, PATIENCE, PoolCase, bytes_of

import famfs


class Waiting(PoolCase):
    def test_a_lock_lets_one_host_or_thread_count_at_a_time(self) -> None:
        def count(pool: famfs.Pool) -> None:
            for _ in range(25):
                with pool.lock("locks/counter"):
                    pool.put("n", b"%d" % (int(bytes(pool.get("n"))) + 1))

        self.a.put("n", b"0")
        child = self.start(count, self.b)
        thread = threading.Thread(target=count, args=(self.a,))
        thread.start()
        count(self.a)
        thread.join()
        self.succeeds(child)
        self.holds(self.b.get("n"), b"75")

    def test_shared_locks_and_timeouts(self) -> None:
        with self.a.lock("/", shared=True), self.b.lock("/", shared=True, timeout=0):
            with self.fails(errno.ETIMEDOUT, "/"):
                self.b.lock("/", timeout=0.01)
        self.b.lock("/", timeout=0).release()

    def test_a_watch_gives_paths_in_order_even_of_what_is_gone(self) -> None:
        self.a.put("top/old/f", b"")
        with self.b.watch("top") as watch:
            self.assertIsNone(watch.next(0))
            self.a.put("outside", b"")
            self.a.put("top/new/g", b"1")
            self.a.rename("top/old", "top/moved")
            self.a.rmtree("top/new")
            self.b.remove("top/moved/f")
            self.a.put("top/last", b"1")
            events = list(iter(lambda: watch.next(0), None))
            self.assertEqual([event for event in events if event and event.kind != "changed"], [
                ("created", "/top/new"), ("created", "/top/new/g"), ("removed", "/top/old"),
                ("created", "/top/moved"), ("removed", "/top/new/g"), ("removed", "/top/new"),
                ("removed", "/top/moved/f"), ("created", "/top/last")])
            with self.a.open("top/last", "ab") as file:
                file.write(b"2")
            self.assertEqual(watch.next(PATIENCE), ("changed", "/top/last"))
            threading.Timer(0.01, self.b.close).start()
            self.assertLessEqual(set(watch), {("changed", "/top/last")})

    def test_wait(self) -> None:
        self.assertRaises(TimeoutError, self.b.wait, "d/f", 0)
        threading.Timer(0.01, self.a.put, ("d/f", b"late")).start()
        self.holds(self.b.wait("d/f", PATIENCE), b"late")


QUOTA, VALUE = 8 * MIB, 64 * KIB


class Quotas(PoolCase):
    def test_a_quota_refuses(self) -> None:
        self.a.set_quota("q", MIB)
        self.b.put("q/d/one", bytes(MIB // 2))
        self.assertEqual(self.a.quota("q/d/one"), ("/q", MIB, MIB // 2, MIB // 2, False))
        with self.fails(errno.EDQUOT, "q/two"):
            self.a.put("q/two", bytes(MIB))
        self.b.set_quota("q", None)
        self.assertIsNone(self.a.quota("q"))
        self.a.put("q/two", bytes(MIB))

    def test_only_too_large_a_value_or_a_tree_in_use_is_refused(self) -> None:
        self.a.set_quota("q", QUOTA, evict=True)
        self.a.put("q/kept", bytes(MIB))
        self.a.set_kept("q/kept")
        self.a.put_many((f"q/{n}", bytes_of(n, MIB)) for n in range(30))
        self.assertEqual(self.b.exists_many(["q/kept", "q/0", "q/29"]), [True, False, True])
        self.assertTrue(self.b.stat("q/kept").kept)
        with self.fails(errno.EDQUOT, "q/large"):
            self.a.put_many({"q/large": bytes(QUOTA + 1), "q/30": bytes_of(30, MIB)})
        names = [name for name in self.b.listdir("q") if name != "kept"]
        views = [self.b.get(f"q/{name}") for name in names]
        self.assertIn("30", names)
        with self.fails(errno.EDQUOT):
            self.a.put("q/more", bytes(QUOTA - MIB))
        for name, view in zip(names, views):
            self.holds(view, bytes_of(int(name), MIB))

    def bystanders(self) -> None:
        """A host that is stopped and one that is killed, each amid its own puts and gets."""
        def work(host: str) -> None:
            pool = famfs.open(self.path, host)
            for n in itertools.count():
                pool.put(f"q/{host}{n}", bytes(VALUE))
                pool.get_many([f"q/{host}{n}"])
                if n == 20:
                    has_begun.release()

        has_begun = FORK.Semaphore(0)
        for host, fate in (("stopped", signal.SIGSTOP), ("killed", signal.SIGKILL)):
            child = self.start(work, host)
            self.assertTrue(has_begun.acquire(timeout=PATIENCE))
            assert child.pid
            os.kill(child.pid, fate)

    def test_two_hosts_write_ten_times_the_quota_and_what_is_read_stays(self) -> None:
        def write(pool: famfs.Pool, other: str) -> None:
            for n in range(0, 10 * QUOTA // VALUE, 4):
                pool.put_many((f"q/{pool.host}/{n + i}", bytes_of(n + i, VALUE)) for i in range(4))
                # These race with eviction.
                old = range(n)[-150::25]
                for i, view in zip(old, pool.get_many(f"q/{other}/{i}" for i in old)):
                    if view is not None:
                        self.holds(view, bytes_of(i, VALUE))
                if pool is self.b:
                    self.holds(pool.get("q/hot"), b"hot")
                # So that the other never writes a quota's worth between two of those reads.
                if n % 32 == 0:
                    step.wait(PATIENCE)

        step = FORK.Barrier(2)
        self.a.set_quota("q", QUOTA, evict=True)
        self.bystanders()
        self.a.put_many({"q/hot": b"hot", "q/cold": b"cold"})
        child = self.start(write, self.b, "a")
        write(self.a, "b")
        self.succeeds(child)
        self.assertEqual(self.a.exists_many(["q/hot", "q/cold"]), [True, False])
        quota = self.a.quota("q")
        self.assertTrue(quota and QUOTA // 2 < quota.used <= QUOTA)

    def test_the_hit_rate_on_a_zipf_trace_is_that_of_lru(self) -> None:
        room, keys, size = 200, 2000, 4 * KIB
        trace = random.Random(1).choices(range(keys), [1 / (n + 1) for n in range(keys)], k=5000)
        exact: collections.OrderedDict[int, None] = collections.OrderedDict()
        hits = exact_hits = 0
        self.a.set_quota("z", room * size, evict=True)
        self.a.set_quota("q", QUOTA, evict=True)
        for n, key in enumerate(trace):
            if n == len(trace) // 2:
                self.bystanders()
            pool = (self.a, self.b)[n % 2]
            try:
                self.holds(pool.get(f"z/{key}")[:8], b"%8d" % key)
                hits += 1
            except FileNotFoundError:
                pool.put(f"z/{key}", b"%8d" % key * (size // 8))
            exact_hits += key in exact
            exact[key] = None
            exact.move_to_end(key)
            if len(exact) > room:
                exact.popitem(last=False)
        print(f"hits: {hits / len(trace):.1%}; exact LRU: {exact_hits / len(trace):.1%}")
        self.assertAlmostEqual(hits / len(trace), exact_hits / len(trace), delta=0.05)
