# SPDX-License-Identifier: LGPL-2.1-or-later
"""Values, paths, directories and file objects."""
import array
import errno
import itertools
import mmap
import os
import pathlib
import stat
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy
from support import KIB, MIB, PATIENCE, PoolCase, address_of, bytes_of

import famfs


class Values(PoolCase):
    def test_every_size_crosses_hosts_with_its_checksums(self) -> None:
        sizes = [0, 1, 4095, 4096, 4097, 64 * KIB + 1, 2 * MIB, 9 * MIB + 3]
        for size in sizes:
            self.a.put(f"deep/er/{size}", bytes_of(size, size))
            view = self.b.get(f"/deep/er/{size}")
            self.holds(view, bytes_of(size, size))
            self.assertTrue(view.readonly)
        self.assertIn("8 files", self.cli("scrub", self.path))

    def test_a_view_is_the_shared_memory(self) -> None:
        self.a.put("f", b"before")
        view = self.b.get("f")
        self.assertEqual(address_of(view), address_of(self.b.get("f")))
        with self.a.open("f", "r+b") as file:
            file.write(b"AFTER!")
        self.holds(view, b"AFTER!")

    def test_any_buffer_is_stored_in_c_order(self) -> None:
        grid = numpy.arange(24, dtype="i4").reshape(4, 6)
        for value in (bytearray(b"ab"), array.array("d", [1.5]), memoryview(b"abcdef")[::2], grid,
                      grid.T, grid[::-1, 1::2], grid[:0], numpy.float32(2),
                      numpy.zeros(2, [("One", "i4")])):
            self.a.put("f", value)
            self.holds(self.b.get("f"), memoryview(value).tobytes())
        self.a.put("f", [b"head", b"", self.b.get("f"), grid.T])
        self.holds(self.b.get("f"), b"head" + bytes(8) + grid.T.tobytes())
        wrong: list[Any] = ["text", None, 5, [1], numpy.array([object()])]
        for value in wrong:
            with self.assertRaises(TypeError):
                self.a.put("wrong", value)
        self.assertNotIn("wrong", self.b)

    def test_paths_of_every_type(self) -> None:
        self.a.put(b"d/bad\xff\n", b"1")
        self.a.put(pathlib.PurePath("d/é"), b"2")
        self.a.put("//d/./../d/" + "n" * 255, b"3")
        self.assertEqual(self.b.listdir("d/"), ["bad\udcff\n", "n" * 255, "é"])
        self.holds(self.b.get("d/bad\udcff\n"), b"1")
        self.holds(self.b.get("d/é".encode()), b"2")
        calls: list[Any] = [self.a.get, self.a.exists, self.a.remove, lambda p: self.a.put(p, b"")]
        for call in calls:
            self.assertRaises(ValueError, call, "d/é\0tail")
            self.assertRaises(TypeError, call, 7)

    def test_errors_are_those_of_the_system_and_name_the_path(self) -> None:
        self.a.put("d/f", b"x")
        calls: list[Any] = [self.b.get, self.b.remove, self.b.open]
        for code, path in ((errno.ENOENT, "none/f"), (errno.EISDIR, "d"), (errno.ENOTDIR, "d/f/"),
                           (errno.ENOTDIR, "d/f/g"), (errno.ENAMETOOLONG, "n" * 256)):
            for call in calls:
                with self.subTest(path=path, call=call), self.fails(code, path):
                    call(path)
        for code, path in ((errno.EISDIR, "d"), (errno.EISDIR, "new/"), (errno.EISDIR, ""),
                           (errno.ENOTDIR, "d/f/g/h"), (errno.ENAMETOOLONG, "n" * 256)):
            with self.subTest(path=path), self.fails(code, path):
                self.b.put(path, b"x")
        with self.fails(errno.EEXIST, "d/f"):
            self.b.put("d/f", b"y", replace=False)
        with self.fails(errno.ENOSPC, "large"):
            self.b.put("large", bytes(self.SIZE))
        self.assertEqual(self.a.listdir(), ["d"])
        self.holds(self.a.get("d/f"), b"x")
        self.assertRaises(FileNotFoundError, famfs.open, f"{self.folder}/none")
        self.assertRaisesRegex(OSError, "not a pool", famfs.open, self.folder)
        self.assertRaises(OSError, famfs.mkfs, self.path, force=True)

    def test_a_batch_is_two_commits(self) -> None:
        self.a.mkdir("d")
        values = {f"d/{n}": bytes_of(n, n * 30) for n in range(200)}

        def commits() -> int:
            return len({line.split()[0] for line in self.cli("log", self.path).splitlines()})

        before = commits()
        self.a.put_many(values)
        self.assertEqual(commits() - before, 2)
        self.assertEqual(self.b.get_many([*values, "d/none", "d/1/x"]),
                         [*values.values(), None, None])
        asked = [f"d/{n}" for n in range(3000)]
        self.assertEqual(self.b.exists_many(iter(asked)), [name in values for name in asked])
        self.assertEqual(self.b.remove_many(["d/1", "none/1", "d/1", "d/2"]),
                         [True, False, False, True])
        self.assertEqual(len(self.a.listdir("d")), 198)
        self.assertEqual((self.a.exists_many([]), self.a.get_many([]), self.a.remove_many([])),
                         ([], [], []))
        self.assertRaises(TypeError, self.a.exists_many, "d/3")

    def test_a_batch_stores_what_it_can(self) -> None:
        self.a.mkdir("d")
        with self.fails(errno.EISDIR, "d"):
            self.a.put_many([("one", b"early"), ("d", b"x"), ("two", b"2"), ("/one", b"late")])
        self.assertEqual(self.b.get_many(["one", "two"]), [b"late", b"2"])
        with self.fails(errno.ENAMETOOLONG, "n" * 256):
            self.a.put_many({"one": b"again", "n" * 256: b"x", "new/": b"x", "three": b"3"})
        self.assertEqual(self.b.get_many(["one", "three"]), [b"again", b"3"])

    def test_a_generator_may_reuse_its_buffer(self) -> None:
        values = {str(n): bytes_of(n, size) for n, size in enumerate((5, 5, MIB, MIB, 0, 7))}

        def pairs() -> Iterator[tuple[str, bytearray]]:
            buffer = bytearray()
            for name, value in values.items():
                buffer[:] = value
                yield name, buffer

        self.a.put_many(pairs())
        self.assertTrue(self.b.get_many(values) == list(values.values()))

    def test_a_batch_that_replaces_nothing_keeps_its_own_first_value(self) -> None:
        with self.fails(errno.EEXIST, "/f"):
            self.a.put_many([("f", b"early"), ("/f", b"late")], replace=False)
        self.holds(self.b.get("f"), b"early")

    def test_a_batch_fails_with_the_cause_of_its_first_failure(self) -> None:
        for name in ("one", "two"):
            self.a.set_quota(name, MIB)
            self.a.put(f"{name}/full", bytes(MIB))
        with self.assertRaisesRegex(OSError, "/one may hold.*one/f"):
            self.a.put_many({"one/f": b"1", "two/f": b"2"})

    def test_a_failure_leaves_the_callers_buffer_free(self) -> None:
        self.a.set_quota("q", 4 * KIB)
        calls: list[Any] = [self.a.put, self.a.put, self.a.get_into]
        for call, path, code in zip(calls, ("q/f", "q/", "none"),
                                    (errno.EDQUOT, errno.EISDIR, errno.ENOENT)):
            # An mmap can't be closed while a view of it exists.
            with self.subTest(path=path), self.fails(code), mmap.mmap(-1, MIB) as memory:
                call(path, memory)

    def test_get_into(self) -> None:
        self.a.put("f", bytes_of(1, 17 * MIB))
        buffer = bytearray(17 * MIB + 1)
        self.assertEqual(self.b.get_into("f", buffer), 17 * MIB)
        self.holds(bytes(buffer), bytes_of(1, 17 * MIB) + b"\0")
        self.assertRaisesRegex(ValueError, "the buffer 3", self.b.get_into, "f", bytearray(3))
        self.assertRaises(TypeError, self.b.get_into, "f", bytes(17 * MIB))

    def test_a_draft_is_filled_in_place_and_is_whole_or_absent(self) -> None:
        self.overwrite_free_space(self.a)
        with self.a.create("d/f", 3 * MIB) as buffer:
            self.holds(buffer, bytes(3 * MIB))
            filled = numpy.frombuffer(buffer, "u1")
            filled[:] = 7
            self.assertNotIn("d/f", self.b)
        self.holds(self.b.get("d/f"), b"\7" * (3 * MIB))
        self.assertEqual(filled.sum(), 21 * MIB)
        with self.assertRaises(KeyError), self.a.create("d/f", 5) as buffer:
            raise KeyError
        self.assertEqual(self.b.stat("d/f").size, 3 * MIB)
        self.assertRaises(ValueError, bytes, buffer)
        draft = self.a.create("empty", 0)
        draft.publish()
        self.assertRaises(ValueError, draft.publish)
        self.holds(self.b.get("empty"), b"")
        self.assertRaises(ValueError, self.a.create, "f", -1)

    def test_a_reader_that_may_not_write_gets_copies(self) -> None:
        self.a.put("f", b"value")
        with famfs.open(self.path, readonly=True) as observer:
            self.holds(observer.get("f"), b"value")
            with self.fails(errno.EROFS):
                observer.put("g", b"")

    def test_a_get_that_loses_a_race_looks_again(self) -> None:
        def replace() -> None:
            for n in itertools.count():
                self.a.put("f", bytes([n % 256]) * MIB)
                if n % 3 == 0:
                    self.a.remove("f")

        self.start(replace)
        with famfs.open(self.path, readonly=True) as observer:
            for pool in [observer, self.b] * 200:
                value = bytes(pool.wait("f", PATIENCE))
                self.holds(value, value[:1] * MIB)

    def test_the_umask_holds(self) -> None:
        self.addCleanup(os.umask, os.umask(0o027))
        with famfs.open(self.path, "a") as pool:
            pool.put("d/f", b"")
        self.assertEqual([stat.filemode(self.b.stat(path).mode) for path in ("d", "d/f")],
                         ["drwxr-x---", "-rw-r-----"])

    def test_directories(self) -> None:
        self.assertRaises(FileNotFoundError, self.a.mkdir, "x/y")
        self.a.mkdir("x/y/", parents=True)
        self.a.mkdir("/", exist_ok=True)
        self.a.put_many({"x/y/f": b"1", "x/g": b"2", "stays": b"3"})
        self.assertRaises(FileExistsError, self.b.mkdir, "x/y")
        self.assertRaises(FileExistsError, self.b.mkdir, "x/g", exist_ok=True)
        with self.fails(errno.ENOTEMPTY, "x"):
            self.b.rmdir("x")
        self.assertRaises(FileExistsError, self.b.rename, "x/g", "stays", replace=False)
        self.assertRaises(NotADirectoryError, self.b.rename, "x/g", "h/")
        self.b.rename("x/y/", "x/z")
        self.assertEqual({name: found.size for name, found in self.a.scandir("x/z").items()},
                         {"f": 1})
        self.assertRaises(NotADirectoryError, self.a.rmtree, "stays")
        self.assertRaises(FileNotFoundError, self.a.rmtree, "")
        self.a.rmtree("x/")
        self.a.remove("x", missing_ok=True)
        self.assertEqual(self.b.listdir(), ["stays"])

    def test_file_objects(self) -> None:
        with self.a.open("d/f", "wb") as writer:
            writer.write(b"one\ntwo\n" + bytes_of(1, 5 * MIB))
            writer.seek(0)
            writer.write(b"ONE")
            writer.flush()
            self.assertNotIn("d/f", self.b)
        with self.b.open("d/f", "ab") as writer:
            writer.write(b"end")
        with self.a.open("d/f") as reader:
            self.b.remove("d/f")
            self.assertEqual(reader.readline(), b"ONE\n")
            self.holds(reader.read_buffer(4), b"two\n")
            self.holds(reader.read(), bytes_of(1, 5 * MIB) + b"end")
            self.holds(reader.read_buffer(), b"")
            self.assertEqual((reader.seek(-2, os.SEEK_END), reader.read(9)),
                             (reader.size - 2, b"nd"))
        with self.assertRaises(KeyError), self.a.open("d/g", "wb") as writer:
            writer.write(b"half")
            raise KeyError
        self.assertEqual(self.b.listdir("d"), [])
        with self.a.open("z", "x+b") as writer, zipfile.ZipFile(writer, "w") as archive:
            archive.writestr("inner", "text")
        self.assertEqual(zipfile.ZipFile(self.b.open("z")).read("inner"), b"text")
        self.assertRaises(FileExistsError, self.a.open, "z", "xb")
        self.assertRaises(ValueError, self.a.open, "z", "w")

    def test_a_striped_file_is_one_buffer(self) -> None:
        with open(f"{self.folder}/source", "wb") as source:
            source.write(bytes_of(1, 9 * MIB))
        self.cli("device", "add", "-s", "64M", self.path, f"{self.folder}/second")
        self.cli("cp", "--stripe", source.name, f"{self.path}:/striped")
        self.assertEqual(self.cli("getmap", "--json", f"{self.path}:/striped").count('"device": 1'), 2)
        with self.b.open("striped") as reader:
            whole = reader.read_buffer()
        self.holds(whole, bytes_of(1, 9 * MIB))
        self.assertEqual(address_of(whole) % (2 * MIB), 0)

    def test_a_file_whose_write_failed_gets_no_name(self) -> None:
        writer = self.a.open("f", "wb")
        writer.write(b"start")
        with self.fails(errno.ENOSPC):
            writer.write(bytes(self.SIZE))
        self.assertRaisesRegex(OSError, "No space", writer.close)
        self.assertNotIn("f", self.b)
