# SPDX-License-Identifier: LGPL-2.1-or-later
"""
databases.py journal|wal|lmdb SEED KILLS DIR...

Three writers add rows to one database, and report each commit. KILLS times, one is killed and
replaced. Each row has the count of rows before it as its key, so a lost commit shows. Each
reported row must be there, and no other but the last of a writer that was killed.

Each DIR is the same directory, on another host. A WAL or LMDB is then one host's at a time, so
writers may wait or fail.
"""
import os
import random
import select
import shutil
import sqlite3
import subprocess
import sys
import time
from typing import Union

import lmdb

WRITERS = 3
VALUE = 900


class Sqlite:
    def __init__(self, directory: str, journal: str) -> None:
        self.db = sqlite3.connect(f"{directory}/db", isolation_level=None, timeout=300)
        self.db.executescript(f"""pragma journal_mode = {journal}; pragma wal_autocheckpoint = 50;
            pragma mmap_size = 1000000;
            create table if not exists t(key integer primary key, value);
            create index if not exists by_value on t(value)""")

    def add(self, value: bytes) -> None:
        self.db.execute("insert into t select coalesce(max(key) + 1, 0), ? from t", (value,))

    def rows(self) -> list[tuple[int, bytes]]:
        assert self.db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return self.db.execute("select * from t order by key").fetchall()


class Lmdb:
    def __init__(self, directory: str) -> None:
        self.db = lmdb.open(directory, map_size=256 << 20)

    def add(self, value: bytes) -> None:
        with self.db.begin(write=True) as txn:
            assert txn.put(b"%09d" % txn.stat()["entries"], value, overwrite=False)

    def rows(self) -> list[tuple[int, bytes]]:
        with self.db.begin() as txn:
            return [(int(key), value) for key, value in txn.cursor()]


def connect(engine: str, directory: str) -> Union[Sqlite, Lmdb]:
    if engine == "lmdb":
        return Lmdb(directory)
    return Sqlite(directory, "wal" if engine == "wal" else "delete")


def value_of(pid: int, number: int) -> bytes:
    return (b"%d %d" % (pid, number)).ljust(VALUE)


def write(engine: str, directory: str) -> None:
    db = connect(engine, directory)
    for number in range(sys.maxsize):
        db.add(value_of(os.getpid(), number))
        os.write(1, b".")
        time.sleep(0.002)  # or it would starve the others


def count_rows(engine: str, directory: str, reported: dict[int, int]) -> int:
    """Checks them against the commits that each writer reported."""
    rows = connect(engine, directory).rows()
    assert [key for key, _ in rows] == list(range(len(rows)))
    found = {value for _, value in rows}
    needed = {value_of(pid, number) for pid, count in reported.items() for number in range(count)}
    assert len(found) == len(rows) and needed <= found, f"{len(needed - found)} commits are lost"
    assert found - needed <= {value_of(pid, count) for pid, count in reported.items()}
    return len(rows)


def check(engine: str, directories: list[str], under_run: int, dice: random.Random, kills: int) -> int:
    reported: dict[int, int] = {}
    takes_turns = engine != "journal" and len(directories) > 1

    def start(place: int) -> "subprocess.Popen[bytes]":
        prefix = ["famfs", "run", "--"] * (place < under_run)
        directory = directories[place % len(directories)]
        writer = subprocess.Popen(prefix + [sys.executable, __file__, engine, directory],
                                  stdout=subprocess.PIPE,
                                  stderr=subprocess.DEVNULL if takes_turns else None)
        assert writer.stdout
        assert select.select([writer.stdout], [], [], 0.2 if takes_turns else 300)[0] or takes_turns
        return writer

    def kill(writer: "subprocess.Popen[bytes]") -> None:
        writer.kill()
        reported[writer.pid] = len(writer.communicate()[0])
        assert writer.returncode in (-9, 1 if takes_turns else -9), f"status {writer.returncode}"

    os.mkdir(directories[0])
    writers = [start(place) for place in range(WRITERS)]
    for _ in range(kills):
        time.sleep(dice.random() / 20)
        place = dice.randrange(WRITERS)
        kill(writers[place])
        writers[place] = start(place)
    for writer in writers:
        kill(writer)
    return count_rows(engine, directories[-1], reported)


def main(engine: str, seed: str, kills: str, *parents: str) -> None:
    for under_run in range(WRITERS + 1) if len(parents) == 1 else (0, 2):
        print(f"{engine}, seed {seed}, {under_run} of {WRITERS} under famfs run: ", end="", flush=True)
        directories = [f"{parent}/{engine}{under_run}" for parent in parents]
        print(check(engine, directories, under_run, random.Random(seed), int(kills)), "rows")
        shutil.rmtree(directories[0])


if __name__ == "__main__":
    if len(sys.argv) == 3:
        write(*sys.argv[1:])
    else:
        main(*sys.argv[1:])
