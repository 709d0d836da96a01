# SPDX-License-Identifier: LGPL-2.1-or-later
"""The Python package as a store of values, beside its rivals. `make bench-python` runs it.
docs/python.md has the method."""
import contextlib
import hashlib
import itertools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy
from bench import machine
from figures import Figure, Row, table
from rig import MIB, in_turn, new_file, run
from stores import BareRedis, Famfs, Files, Lmdb, Memory, Redis, read_all, redis_server

import famfs

SIZES = {"4 KiB": 4096, "4 MiB": 4 * MIB, "32 MiB": 32 * MIB}
WORKING_SET = 256 * MIB  # far more than the CPU's caches hold
VALUES_MAX = 4096
PLAIN, BARE_COPY = "plain memory", "bare streaming copy"


def key(number: int) -> str:
    """As long as a KV cache's."""
    return f"kv/{hashlib.sha256(b'%d' % number).hexdigest()[:56]}{number:08}"


def new_values(size: int) -> list[Any]:
    count = min(WORKING_SET // size, VALUES_MAX)
    return list(numpy.random.default_rng().integers(0, 256, (count, size), "u1"))


def new_pool(name: str, quota: int, coherent: bool = False) -> str:
    path = new_file(f"huge/{name}", 2 * WORKING_SET)
    famfs.mkfs(path, force=True, coherent=coherent)
    with famfs.open(path) as pool:
        pool.set_quota("kv", quota, evict=True)
    return path


@contextlib.contextmanager
def rivals() -> Iterator[dict[str, Callable[[], Any]]]:
    try:
        with redis_server() as port:
            yield {"Redis": partial(Redis, port), "LMDB": partial(Lmdb, "huge/lmdb"),
                   "files on tmpfs": partial(Files, "plain/files")}
    finally:
        for folder in ("huge", "plain"):
            for entry in os.scandir(folder):
                run(f"rm -r {entry.path}")


stores: dict[str, Any] = {}  # of the second process


def open_stores(makers: dict[str, Callable[[], Any]]) -> None:
    stores.update({name: make() for name, make in makers.items()})


def second_process(makers: dict[str, Callable[[], Any]]) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), open_stores, (makers,))


def time_reads(name: str, keys: list[str], sums: list[int]) -> float:
    read, start = stores[name].read, time.perf_counter_ns()
    found = [read(each) for each in keys]
    cost = (time.perf_counter_ns() - start) / len(keys)
    assert found == sums, f"{name} gave other bytes"
    return cost


def time_exists(name: str, keys: list[str], expected: list[bool]) -> float:
    exists, start = stores[name].exists, time.perf_counter_ns()
    found = [exists(keys) for _ in range(10)]
    cost = (time.perf_counter_ns() - start) / len(keys) / len(found)
    assert found[-1] == expected, f"{name} gave other answers"
    return cost


def get_rows(words: str, size: int) -> Iterator[Row]:
    def cost(name: str, writer: str | None = None) -> float:
        """With a writer, the values are new to the reader."""
        if writer:
            values.append(values.pop(0))
            sums[writer] = [read_all(value) for value in values]
            for each, value in zip(keys, values):
                writers[writer].put(each, value)
        # Both clients of Redis read the same values.
        return reader.submit(time_reads, name, keys, sums[writer or name.split(",")[0]]).result()

    values = new_values(size)
    keys = [key(n) for n in range(len(values))]
    sums: dict[str, list[int]] = {}
    with rivals() as makers:
        makers[PLAIN] = partial(Memory, new_file("huge/memory", WORKING_SET), size)
        writers = {name: make() for name, make in makers.items()}
        for name, coherent in (("famfs", False), ("coherent", True)):
            pool = new_pool(name, 3 * WORKING_SET // 2, coherent)
            writers[name], makers[name] = Famfs(pool, "writer"), partial(Famfs, pool, "reader")
        port = writers["Redis"].client.connection_pool.connection_kwargs["port"]
        makers["Redis, bare socket"] = partial(BareRedis, port, size)
        others = [PLAIN, "Redis", "Redis, bare socket", "LMDB", "files on tmpfs"]
        with second_process(makers) as reader:
            first, again, coherent_first, *theirs = in_turn(
                partial(cost, "famfs", "famfs"), partial(cost, "famfs"),
                partial(cost, "coherent", "coherent"),
                *(partial(cost, name, name if name in writers else None) for name in others))
        writers["LMDB"].env.close()
    targets = {PLAIN: 0.8, "Redis": 5.0} if size >= 4 * MIB else {}
    for name, figure in zip(others, theirs):
        yield Row(f"first get and read, {words}", first, name, figure, targets.get(name))
    yield Row(f"get and read again, {words}", again, PLAIN, theirs[0], targets.get(PLAIN))
    yield Row(f"first get and read, {words}, coherent pool", coherent_first, PLAIN, theirs[0],
              targets.get(PLAIN))


def put_rows(words: str, size: int) -> Iterator[Row]:
    def cost(store: Any, numbers: Iterator[int], batched: bool = False) -> float:
        pairs = [(key(number), value) for value, number in zip(values, numbers)]
        start = time.perf_counter_ns()
        if batched:
            store.pool.put_many(pairs)
        else:
            for each, value in pairs:
                store.put(each, value)
        return (time.perf_counter_ns() - start) / len(pairs)

    values, new_keys = new_values(size), itertools.count()
    quota = len(values) * size
    with rivals() as makers:
        pool = new_pool("pool", quota)
        makers = {BARE_COPY: partial(Memory, new_file("huge/memory", WORKING_SET), size), **makers}
        others = {name: make() for name, make in makers.items()}
        one_thread, threads = Famfs(pool, "writer", 1), Famfs(pool, "writer")
        # Another host has joined, so evicted space is reused only by the usual protocol.
        with second_process({"famfs": partial(Famfs, pool, "reader")}) as reader:
            reader.submit(int).result()
            # The quota is full, so each of our puts evicts. A rival's replaces a value.
            cost(one_thread, new_keys)
            ours, alone, batched, *theirs = in_turn(
                partial(cost, threads, new_keys), partial(cost, one_thread, new_keys),
                partial(cost, threads, new_keys, True),
                *(partial(cost, store, itertools.cycle(range(len(values))))
                  for store in others.values()))
        assert len(threads.pool.listdir("kv")) == len(values)
        others["LMDB"].env.close()
    for name, figure in zip(others, theirs):
        yield Row(f"put that evicts, {words}", ours, name, figure,
                  0.7 if name == BARE_COPY and size >= 4 * MIB else None)
    if size >= 4 * MIB:
        yield Row(f"put that evicts, {words}, threads=1", alone, BARE_COPY, theirs[0], 0.7)
    yield Row(f"put_many that evicts, {words}", batched, BARE_COPY, theirs[0], None)


def get() -> Iterator[Row]:
    for words, size in SIZES.items():
        yield from get_rows(words, size)


def put() -> Iterator[Row]:
    for words, size in SIZES.items():
        yield from put_rows(words, size)


def exists() -> Iterator[Row]:
    stored, work = 20_000, "exists, a key of 1,000"
    asked = [int(n) for n in numpy.random.default_rng().choice(2 * stored, 1000, replace=False)]
    with rivals() as makers:
        makers = {"famfs": partial(Famfs, new_pool("pool", WORKING_SET), "reader"), **makers}
        writers = {name: make() for name, make in makers.items()}
        for writer, n in itertools.product(writers.values(), range(stored)):
            writer.put(key(n), b"value")
        with second_process(makers) as reader:
            def cost(name: str) -> float:
                return reader.submit(time_exists, name, [key(n) for n in asked],
                                     [n < stored for n in asked]).result()

            ours, *theirs = in_turn(*(partial(cost, name) for name in makers))
        writers["LMDB"].env.close()
    yield Row(work, ours, "the limit", Figure.of([1000]), 1)
    for name, figure in zip(list(makers)[1:], theirs):
        yield Row(work, ours, name, figure, None)


def dask() -> Iterator[Row]:
    import dask_job

    path = new_file("huge/dask", 1024 * MIB)
    famfs.mkfs(path, force=True)
    with famfs.open(path) as pool, dask_job.two_hosts() as client:
        ours, theirs = in_turn(lambda: 1e9 * dask_job.run(client, pool),
                               lambda: 1e9 * dask_job.run(client, None))
        hosts = run(f"famfs hosts {path}")
        assert "worker-0" in hosts and "worker-1" in hosts, hosts
    os.remove(path)
    yield Row("two Dask workers swap and sum 512 MiB", ours, "Dask's own transfer", theirs, None)


def main() -> None:
    groups = {group.__name__: group for group in (get, put, exists, dask)}
    if unknown := set(sys.argv[1:]) - set(groups):
        sys.exit(f"no such group: {', '.join(unknown)}; there are {', '.join(groups)}")
    rows: list[Row] = []
    for name in sys.argv[1:] or groups:
        print(f"measuring: {name}", file=sys.stderr, flush=True)
        rows += groups[name]()
    print(f"\n{machine()}. Medians, ± half the interquartile range. A ratio is the rival's figure "
          f"over famfs's.\n\n{table(rows)}")


if __name__ == "__main__":
    main()
