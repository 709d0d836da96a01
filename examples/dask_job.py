#!/usr/bin/env python3
# SPDX-License-Identifier: LGPL-2.1-or-later
"""Dask workers hand each other arrays through a pool, and send only their paths.

    famfs mkfs -s 1G /dev/shm/pool
    examples/dask_job.py /dev/shm/pool [SCHEDULER]

With no scheduler's address it starts two workers here, as two hosts. Each worker makes blocks of a
matrix, and the next one adds up their columns: first by Dask's own transfer, then through the pool.
"""
import contextlib
import os
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any

import numpy
from distributed import Client, LocalCluster, wait

import famfs
from famfs.arrays import get_array, put_array

BLOCKS, ROWS, COLUMNS = 16, 1024, 4096  # 32 MiB each


def make_block(number: int) -> Any:
    return numpy.add.outer(numpy.arange(ROWS) + number * ROWS, numpy.arange(COLUMNS))


def column_sums(block: Any) -> Any:
    return block.sum(axis=0)


def store(pool: famfs.Pool, path: str, block: Any) -> str:
    """The pool was pickled, so this worker has joined it as the host that it is."""
    put_array(pool, path, block)
    return path


def stored_column_sums(pool: famfs.Pool, path: str) -> Any:
    return column_sums(get_array(pool, path))


def run(client: Client, pool: famfs.Pool | None) -> float:
    """Checks the result, and returns the seconds from when the blocks exist until it is here."""
    workers, folder = list(client.nthreads()), f"dask/{uuid.uuid4()}"

    def on(worker: int, *call: Any) -> Any:
        return client.submit(*call, workers=[workers[worker % len(workers)]], pure=False)

    blocks = [on(n, make_block, n) for n in range(BLOCKS)]
    wait(blocks)
    start = time.perf_counter()
    if pool:
        paths = [on(n, store, pool, f"{folder}/{n}.npy", block) for n, block in enumerate(blocks)]
        sums = [on(n + 1, stored_column_sums, pool, path) for n, path in enumerate(paths)]
    else:
        sums = [on(n + 1, column_sums, block) for n, block in enumerate(blocks)]
    total = sum(client.gather(sums))
    seconds = time.perf_counter() - start
    if pool:
        pool.rmtree(folder)

    rows = BLOCKS * ROWS
    if not numpy.array_equal(total, rows * (rows - 1) // 2 + rows * numpy.arange(COLUMNS)):
        raise RuntimeError("the result is wrong")
    return seconds


def become_a_host(dask_worker: Any) -> None:
    """Workers on different machines are different hosts without this."""
    os.environ["FAMFS_HOST"] = f"worker-{dask_worker.name}"


@contextlib.contextmanager
def two_hosts() -> Iterator[Client]:
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
                      scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        with Client(cluster) as client:
            client.run(become_a_host)
            yield client


def main(path: str, scheduler: str | None = None) -> None:
    with famfs.open(path) as pool, Client(scheduler) if scheduler else two_hosts() as client:
        print(f"by Dask's own transfer: {run(client, None):.3f} s, and right")
        print(f"through the pool:       {run(client, pool):.3f} s, and right")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
