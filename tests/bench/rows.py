# SPDX-License-Identifier: LGPL-2.1-or-later
"""The native benchmarks. Each function is a group of rows that share their set-up."""
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from everyday import everyday
from figures import Figure, Row
from rig import (GIB, MIB, ROUNDS, in_turn, measured, mounted, new_file, new_pool, run, started,
                 timed)

WITHIN_HALF = 1 / 1.5  # the ratio of a time that is half as long again
CREATES = 100_000
SIXTEEN = [f"host{n}" for n in range(16)]


def limited(work: str, samples: list[float], limit: float, unit: str) -> Row:
    return Row(work, Figure.of(samples), "the limit", Figure.of([limit]), 1, unit)


def copy_to_empty(options: str, source: str, pool: str) -> float:
    run(f"famfs mkfs -q -f {pool}")
    return timed(f"famfs cp {options} {source} {pool}:/")


def populated(name: str, files: int, every: int = 20) -> str:
    """One file in `every` has data. Were it all, ten million would need 40 GiB of memory."""
    pool = new_pool(name, 64 * GIB, sparse=True)
    run(f"ops populate {pool} {files} {every}")
    return pool


def creates(pool: str) -> Callable[[], float]:
    return partial(measured, f"ops create {pool} {CREATES}")


def copy() -> Iterator[Row]:
    source, pool = new_file("huge/source", 4 * GIB), new_pool("pool", 4 * GIB + 256 * MIB)
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        ours, bare = in_turn(partial(copy_to_empty, f"-t {threads}", source, pool),
                             partial(timed, f"ops bare-copy {source} {pool} {threads}"))
        yield Row(f"famfs cp -t {threads} of 4 GiB", ours, "bare streaming copy", bare, 0.7)


def tree() -> Iterator[Row]:
    def coreutils() -> float:
        run("rm -rf plain/copy")
        return timed("cp -r plain/tree plain/copy")

    run("ops make-tree plain/tree 100000 4096")
    pool = new_pool("pool", GIB)
    ours, theirs = in_turn(partial(copy_to_empty, "-r", "plain/tree", pool), coreutils)
    yield Row("famfs cp -r of 100,000 small files", ours, "cp -r to tmpfs", theirs, 2)


def create() -> Iterator[Row]:
    few, tmpfs, many = in_turn(creates(populated("few", 1000)),
                               partial(measured, f"ops create-in-kernel plain {CREATES}"),
                               creates(populated("many", 1_000_000)))
    yield Row("one create, one commit", few, "open + close on tmpfs", tmpfs, 0.5)
    yield Row("create among 1,000,000 files", many, "among 1,000", few, WITHIN_HALF)
    pool = new_pool("pool", GIB)

    def by_threads(count: int) -> float:
        run(f"famfs mkfs -q -f {pool}")
        return measured(f"ops create-in-threads {pool} {CREATES} {count}")

    eight, one = in_turn(partial(by_threads, 8), partial(by_threads, 1))
    yield Row("creates by 8 threads of one host, in all", eight, "one thread", one, 1)


def hosts() -> Iterator[Row]:
    pool = new_pool("pool", GIB)

    def cost(writers: int, joined: int) -> float:
        run(f"famfs mkfs -q -f {pool}")
        names = [f"host{n}" for n in range(joined)]
        with started(f"ops join {pool}", names[writers:]):
            with started(f"ops create-together {pool} {CREATES}", names[:writers]) as each:
                pass
        return max(each) / writers

    alone, joined, two = in_turn(partial(cost, 1, 1), partial(cost, 1, 16), partial(cost, 2, 2))
    yield Row("create with 16 hosts joined", joined, "alone", alone, 1 / 3)
    yield Row("create, two hosts at once, in all", two, "alone", alone, 0.5)

    with started(f"ops create-together {pool} {CREATES // 10}", SIXTEEN) as each:
        pass
    yield Row("16 hosts create at once: the last to end", Figure.of([max(each)]),
              "the first", Figure.of([min(each)]), 0.5)
    with started(f"ops join {pool}", SIXTEEN[1:]):
        yield limited("library open and close, 16 hosts joined",
                      [measured(f"ops open-file {pool} {CREATES}") for _ in range(ROUNDS)], 3e3,
                      "ns")


def checkpoint() -> Iterator[Row]:
    def longest() -> float:
        with started(f"ops commit-through {pool} 1 {{}}", ["busy", "other"]) as each:
            pass
        return each[1]

    pool = populated("pool", 1_000_000)
    yield limited("longest commit beside a checkpoint of 1,000,000 files",
                  [longest() for _ in range(ROUNDS)], 10e6, "ns")


def opens(pool: str, memory: list[float], files: int = 1) -> float:
    spent, taken = map(float, run(f"ops open {pool}").split())
    memory.append(taken)
    return spent / files


def open_pool() -> Iterator[Row]:
    memory: list[float] = []
    run("ops make-tree plain/tree 1000000 0")
    ours, find = in_turn(partial(opens, populated("pool", 1_000_000, every=1), memory),
                         partial(timed, "find plain/tree"))
    yield Row("open a pool of 1,000,000 files", ours, "find on tmpfs", find, 1)
    yield limited("memory for each, less its name", memory, 200, "bytes")


def fresh() -> Iterator[Row]:
    rival, pool = new_file("huge/file", 4 * GIB), new_pool("pool", 4 * GIB + 256 * MIB)
    run(f"famfs cp {rival} {pool}:/file")
    with mounted(pool) as here, mounted(pool, "b") as there:
        run(f"famfs mount -o remount,rw {there}", "b")
        touch = partial(measured, f"famfs run -- ops touch {here}/file")

        def after_change() -> float:
            run(f"dd if=/dev/urandom of={there}/file bs=4k count=1 seek=999 conv=notrunc status=none")
            return touch()

        changed, again, tmpfs = in_turn(after_change, touch, partial(measured, f"ops touch {rival}"),
                                        rounds=3 * ROUNDS)
    yield Row("famfs run, a second process maps and touches 4 GiB", again, "tmpfs", tmpfs, 0.8)
    yield Row("famfs run, the same after another host changed 4 KiB", changed, "no change", again,
              0.5)


def mount() -> Iterator[Row]:
    def mounting(pool: str) -> float:
        spent = timed(f"famfs mount --fuse {pool} plain")
        run("famfs umount plain")
        return spent

    empty, full = (new_pool(name, 5 * GIB, sparse=True) for name in ("empty", "full"))
    run(f"famfs creat -s 4G {full}:/file")
    ours, theirs = in_turn(partial(mounting, full), partial(mounting, empty), rounds=5 * ROUNDS)
    yield Row("mount with 4 GiB stored", ours, "an empty pool", theirs, WITHIN_HALF)
    with mounted(populated("many", 1_000_000)) as many, mounted(empty) as none:
        ours, theirs = in_turn(partial(timed, f"famfs logplay {many}"),
                               partial(timed, f"famfs logplay {none}"), rounds=5 * ROUNDS)
    yield Row("logplay, 1,000,000 files, none new", ours, "an empty pool", theirs, WITHIN_HALF)


def fio(prefix: str, path: str, way: str, jobs: int) -> float:
    report = run(f"{prefix} fio --name=job --filename={path} --size=256M --bs=4k --rw=rand{way} "
                 f"--ioengine=psync --numjobs={jobs} --group_reporting --time_based --runtime=1 "
                 "--ramp_time=200ms --gtod_reduce=1 --norandommap --fallocate=none "
                 "--output-format=json")
    return 1e9 / float(json.loads(report)["jobs"][0][way]["iops"])


def preload() -> Iterator[Row]:
    rival = new_file("huge/file", 256 * MIB)
    with mounted(new_pool("pool", 512 * MIB)) as folder:
        run(f"famfs cp {rival} {folder}")
        path = f"{folder}/file"
        for way in ("write", "read"):
            one, tmpfs, fuse, two = in_turn(
                partial(fio, "famfs run --", path, way, 1), partial(fio, "", rival, way, 1),
                partial(fio, "", path, way, 1), partial(fio, "famfs run --", path, way, 2),
                warm_up=False)
            work = f"famfs run, fio 4 KiB random {way}"
            yield Row(work, one, "tmpfs", tmpfs, 1.5)
            yield Row(work, one, "plain FUSE", fuse, 20)
            yield Row(f"{work}, 2 jobs", two, "1 job", one, 1.8)


def cache() -> Iterator[Row]:
    size = 200_000 * 4096
    origin, pool = new_file("plain/origin", size), new_pool("pool", 3 * GIB)
    run(f"famfs cp {origin} {pool}:/plain")
    states = {"complete": 0, "partial": 1}
    for name, missing in states.items():
        run(f"famfs cache add --lazy {origin} {pool}:/{name}")
        run(f"ops scatter {pool} {name} {missing}")
    with mounted(pool) as folder:
        # The reads stop short of the missing piece by more than any read-ahead.
        for work, command, target in (
                ("library read", f"ops read {pool} {{}} {size - 64 * MIB}", 0.9),
                ("FUSE read", f"ops read-in-kernel {folder}/{{}} {size - 64 * MIB}", 0.9),
                ("SEEK_HOLE", f"ops seek-hole {folder}/{{}}", 0.5)):
            plain, *cached = in_turn(*(partial(measured, command.format(name))
                                       for name in ("plain", *states)))
            for name, figure in zip(states, cached):
                yield Row(f"{work}, 200,000 pieces, {name}", figure, "a plain file", plain, target)
    for name, missing in states.items():
        status = json.loads(run(f"famfs cache status --json {pool}:/{name}"))
        if status["present"] != size - 4096 * missing:
            raise RuntimeError(f"the {name} file is not what was to be measured: {status}")


def latency() -> Iterator[Row]:
    def slowest(folder: str) -> float:
        times = run(f"ops visibility {pool} {folder} 300").split()
        return statistics.quantiles(map(float, times), n=100, method="inclusive")[-1]

    def idle_share(server: int) -> float:
        clock = ~server << 3 | 2  # as clock_getcpuclockid(3), which Python lacks
        start, before = time.perf_counter_ns(), time.clock_gettime_ns(clock)
        time.sleep(1)
        return 100 * (time.clock_gettime_ns(clock) - before) / (time.perf_counter_ns() - start)

    pool = new_pool(f"pool{os.getpid()}", 64 * MIB)
    with mounted(pool, "b") as folder:
        yield limited("new file listed on another host, p99",
                      [slowest(folder) for _ in range(ROUNDS)], 10e6, "ns")
        keeper = int(run(f"pgrep -o -f ^famfs.mount.*{folder}$"))
        server = int(run(f"pgrep -P {keeper}"))
        yield limited("idle mount server", [idle_share(server) for _ in range(ROUNDS)], 1,
                      "% CPU")


def ten_times() -> Iterator[Row]:
    def per_file(command: str, files: int) -> float:
        return timed(command) / files

    counts = {"usual": 1_000_000, "large": 10_000_000}
    pools = {populated(name, files): files for name, files in counts.items()}
    memory: dict[str, list[float]] = {pool: [] for pool in pools}
    works: dict[str, list[Callable[[], float]]] = {
        "open, for each of": [partial(opens, p, memory[p], n) for p, n in pools.items()],
        "fsck, for each of": [partial(per_file, f"famfs fsck {p}", n) for p, n in pools.items()],
        "create among": [creates(pool) for pool in pools],
    }
    for work, contestants in works.items():
        usual, large = in_turn(*contestants, rounds=min(ROUNDS, 3), warm_up=False)
        yield Row(f"{work} 10,000,000 files", large, "1,000,000", usual, WITHIN_HALF)
    yield limited("memory for each, less its name", memory["huge/large"], 200, "bytes")


def sparse() -> Iterator[Row]:
    def life(pool: str) -> float:
        return sum(map(timed, (f"famfs mkfs -q -f {pool}", f"famfs creat -s 64M {pool}:/file",
                               f"famfs df {pool}", f"famfs fsck {pool}")))

    pools = [new_pool(str(size), size, sparse=True) for size in (64 * GIB, 64 << 40)]
    usual, large = in_turn(*(partial(life, pool) for pool in pools))
    yield Row("mkfs, creat, df, fsck of 64 TiB", large, "64 GiB", usual, WITHIN_HALF)
    usual, large = in_turn(*map(creates, pools))
    yield Row("create in 64 TiB", large, "64 GiB", usual, WITHIN_HALF)


GROUPS: dict[str, Callable[[], Iterator[Row]]] = {
    "copy": copy, "tree": tree, "create": create, "hosts": hosts, "checkpoint": checkpoint,
    "open": open_pool, "mount": mount, "run": preload, "cache": cache, "latency": latency,
    "fresh": fresh, "ten-times": ten_times, "sparse": sparse, "everyday": everyday,
}
