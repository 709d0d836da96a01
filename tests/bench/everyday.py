# SPDX-License-Identifier: LGPL-2.1-or-later
"""Plain tools on a FUSE mount. $FIRST_RELEASE may name a build directory of the first release,
which is then measured too."""
import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial

from figures import Row
from rig import GIB, MIB, in_turn, mounted, new_file, new_pool, run, timed

FILES = 2000
GIT = "git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 -C"


def new_archive() -> str:
    """A source tree: 20 files of 1 to 16 KiB in each directory, two levels down."""
    for n in range(FILES):
        folder = f"plain/source/part{n // 200}/dir{n // 20 % 10}"
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/file{n}.c", "w", encoding="ascii") as file:
            file.write(f"int line_of_file_{n:013};\n" * (32 << n % 5))
    run("tar cf plain/source.tar -C plain/source .")
    return "plain/source.tar"


def unpack(archive: str, folder: str) -> float:
    run(f"rm -rf {folder}/tree")
    os.mkdir(f"{folder}/tree")
    return timed(f"tar xf {archive} -C {folder}/tree")


def tools() -> Iterator[Row]:
    archive, first = new_archive(), os.environ.get("FIRST_RELEASE")
    with contextlib.ExitStack() as stack:
        ours = {"": stack.enter_context(mounted(new_pool("cto", 256 * MIB))),
                ", nocto": stack.enter_context(mounted(new_pool("nocto", 256 * MIB),
                                                       options="-o nocto"))}
        rivals = {"tmpfs": "plain"}
        if first:
            rivals["the first release"] = stack.enter_context(mounted(
                new_pool("first", 256 * MIB, famfs=f"{first}/famfs"), famfs=f"{first}/famfs"))
        folders = [*ours.values(), *rivals.values()]

        def rows(work: str, measure: Callable[[str], float]) -> Iterator[Row]:
            figures = dict(zip(folders, in_turn(*(partial(measure, f) for f in folders))))
            for way, folder in ours.items():
                for rival, theirs in rivals.items():
                    yield Row(f"FUSE{way}: {work} of {FILES:,} files", figures[folder], rival,
                              figures[theirs], None if way or rival == "tmpfs" else 2)

        yield from rows("tar x", partial(unpack, archive))
        yield from rows("grep -r", lambda folder: timed(f"grep -rc 1999 {folder}/tree"))
        # The objects stay off the mounts, as writing them takes long, and status reads few.
        os.environ["GIT_OBJECT_DIRECTORY"] = os.path.abspath("plain/objects")
        stack.callback(os.environ.pop, "GIT_OBJECT_DIRECTORY")
        for folder in folders:
            for command in ("init -q", "add .", "commit -qm all"):
                run(f"{GIT} {folder}/tree {command}")
        yield from rows("git status", lambda folder: timed(f"{GIT} {folder}/tree status"))


def write_new(prefix: str, path: str) -> float:
    spent = timed(f"{prefix} dd if=/dev/zero of={path} bs=1M count={GIB // MIB} status=none")
    os.unlink(path)
    return spent


def large_file() -> Iterator[Row]:
    with mounted(new_pool("pool", 2 * GIB + 256 * MIB)) as folder:
        ours, tmpfs = in_turn(partial(write_new, "famfs run --", f"{folder}/new"),
                              partial(write_new, "", "plain/new"))
        yield Row("famfs run: write a new 1 GiB file", ours, "tmpfs", tmpfs, 1.2)
        run(f"famfs cp {new_file('plain/file', GIB)} {folder}")
        ours, tmpfs = in_turn(*(partial(timed, f"dd if={place}/file bs=128k status=none")
                                for place in (folder, "plain")))
        yield Row("FUSE: second read of 1 GiB", ours, "tmpfs", tmpfs, 0.7)


def everyday() -> Iterator[Row]:
    yield from tools()
    yield from large_file()
