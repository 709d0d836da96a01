# SPDX-License-Identifier: LGPL-2.1-or-later
"""Usage: guest_table.py SAMPLES JSON. Turns the samples of tests/bench/guest into a table."""
import collections
import json
import statistics
import sys

DAX = ("xfs", "ext4")
BOTH = ("famfs-dax", "famfs-pmem")
# row, words, systems, rivals, and the least ratio of the best rival's time to ours
ROWS: list[tuple[str, str, tuple[str, ...], tuple[str, ...], float | None]] = [
    ("touch", "first touch of 2 GiB", ("famfs-dax-coherent",), DAX, 3),
    ("touch", "first touch of 2 GiB", BOTH, DAX, None),
    ("touch-again", "first touch, mapped before", BOTH, ("ext4",), 2),
    ("pread-1", "4 KiB pread, 1 job", BOTH, DAX, 1),
    ("pread-2", "4 KiB pread, 2 jobs", BOTH, DAX, 1),
    ("pwrite-1", "4 KiB pwrite, 1 job", BOTH, DAX, 1),
    ("pwrite-2", "4 KiB pwrite, 2 jobs", BOTH, DAX, 1),
    ("sequential", "fio, 2 MiB write", BOTH, DAX, 1),
    ("open", "open, stat, close", BOTH, ("xfs",), None),
    ("open-nocto", "open, stat, close, nocto", BOTH, ("xfs",), 0.9),
    ("tar", "tar x and sync", BOTH, ("xfs",), 0.5),
    ("request", "request round trip", ("famfs-dax",), ("fuse",), 2),
    ("request", "request round trip", ("famfs-dax",), ("pipe",), None),
    ("visible", "new file listed, p99", ("famfs-dax",), ("limit",), 1),
    ("idle", "idle server's CPU a second", ("famfs-dax",), ("limit",), 1),
]
LIMITS_NS = {"visible": 10_000_000, "idle": 10_000_000}


def summary(times: list[int]) -> dict[str, float]:
    median = statistics.median(times)
    low, _, high = (statistics.quantiles(times, method="inclusive")
                    if len(times) > 1 else [median] * 3)
    return {"median_ns": median, "spread": (high - low) / median, "samples": len(times)}


def words(figure: dict[str, float]) -> str:
    time = figure["median_ns"]
    scale, unit = (1e6, "ms") if time >= 1e6 else (1e3, "us")
    return f"{time / scale:8.2f} {unit} ±{50 * figure['spread']:3.0f}%"


def main(samples_path: str, json_path: str) -> None:
    rounds: dict[tuple[str, ...], list[int]] = collections.defaultdict(list)
    kernel, results = None, []
    with open(samples_path, encoding="utf-8") as lines:
        for fields in map(str.split, lines):
            if fields[:1] == ["sample"]:
                rounds[tuple(fields[1:4])].append(int(fields[4]))
            elif fields[:1] == ["kernel"]:
                kernel = fields[1]
    samples: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
    samples.update({(row, "limit"): [time] for row, time in LIMITS_NS.items()})
    for (row, system, _), times in rounds.items():
        samples[row, system].append(min(times))

    print(f"Emulated guest, Linux {kernel}: median time, and half the interquartile range")
    for row, work, systems, rivals, target in ROWS:
        _, rival = min((statistics.median(samples[row, name]), name) for name in rivals)
        theirs = summary(samples[row, rival])
        for system in systems:
            ours = summary(samples[row, system])
            ratio = theirs["median_ns"] / ours["median_ns"]
            met = None if target is None else ratio >= target
            verdict = "" if met is None else f"target {target}: {'met' if met else 'MISSED'}"
            print(f"{work:26} {system:18} {words(ours)}  {rival:5} {words(theirs)}"
                  f"  speed {ratio:5.2f}x  {verdict}")
            results.append({"work": work, "system": system, "famfs": ours, "rival": rival,
                            "rival_time": theirs, "ratio": ratio, "target": target, "met": met})
    with open(json_path, "w", encoding="utf-8") as out:
        json.dump({"emulated": True, "kernel": kernel, "rows": results}, out, indent=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
