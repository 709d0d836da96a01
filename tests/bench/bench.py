#!/usr/bin/env python3
# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs famfs and its rivals side by side, and prints medians, spreads and ratios.
Also writes them to $B/bench/ as results.md, results.json and results.svg.
$ROUNDS is how many times each is measured."""
import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

sys.dont_write_bytecode = True

from figures import Figure, Row, plot, table
from rig import ROUNDS
from rows import GROUPS

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / os.environ.get("B", "build")


def native(group: str) -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="famfs-bench.") as folder:
        os.chdir(folder)
        for name, huge in (("huge", "always"), ("plain", "never")):
            os.mkdir(name)
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"huge={huge},size=90%,nr_inodes=0",
                            "tmpfs", name], check=True)
        try:
            return list(GROUPS[group]())
        finally:
            subprocess.run(["umount", "-l", "huge", "plain"], check=True)
            os.chdir(BUILD.parent)


def guest() -> Iterator[Row]:
    def figure(theirs: dict[str, float]) -> Figure:
        return Figure(theirs["median_ns"], theirs["spread"], int(theirs["samples"]))

    env = {**os.environ, "B": str(BUILD), "ROUNDS": str(ROUNDS)}
    subprocess.run([HERE / "guest"], check=True, env=env, stdout=subprocess.DEVNULL)
    for row in json.loads((BUILD / "bench/guest.json").read_text())["rows"]:
        yield Row(f"{row['work']}, {row['system'].removeprefix('famfs-')}", figure(row["famfs"]),
                  row["rival"], figure(row["rival_time"]), row["target"], emulated=True)


def machine() -> str:
    models = [line.partition(":")[2].strip()
              for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    return (f"{len(os.sched_getaffinity(0))} CPUs, {models[0] if models else platform.machine()}, "
            f"Linux {platform.release().partition('-')[0]}")


def report(rows: list[Row]) -> None:
    out = BUILD / "bench"
    out.mkdir(exist_ok=True)
    (out / "results.md").write_text(table(rows), encoding="utf-8")
    (out / "results.svg").write_text(plot(rows), encoding="utf-8")
    (out / "results.json").write_text(json.dumps({"machine": machine(), "rows": [
        {**dataclasses.asdict(row), "ratio": row.ratio, "met": row.met} for row in rows]},
        indent=1), encoding="utf-8")


def main() -> None:
    names = [*GROUPS, "guest"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP",
                        help=f"of {', '.join(names)}; or native; by default all")
    chosen = [name for word in parser.parse_args().groups or names
              for name in (GROUPS if word == "native" else [word])]
    if unknown := set(chosen) - set(names):
        parser.error(f"no such group: {', '.join(unknown)}")

    # Only root can mount a tmpfs, but it may be the root of a user namespace.
    if os.geteuid() and chosen != ["guest"]:
        os.execvp("unshare", ["unshare", "--mount", "--map-root-user", sys.executable, *sys.argv])
    os.environ["PATH"] = f"{BUILD}:{BUILD}/tests/bench:{os.environ['PATH']}"

    rows: list[Row] = []
    for name in chosen:
        print(f"measuring: {name}", end=" ", file=sys.stderr, flush=True)
        start = time.monotonic()
        rows += guest() if name == "guest" else native(name)
        print(f"({time.monotonic() - start:.0f} s)", file=sys.stderr)
        report(rows)
    print(f"\n{machine()}. Medians, ± half the interquartile range. A ratio is the rival's figure "
          f"over famfs's.\n\n{table(rows)}\nAlso in {BUILD}/bench/results.{{md,json,svg}}")


if __name__ == "__main__":
    main()
