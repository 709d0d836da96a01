# SPDX-License-Identifier: LGPL-2.1-or-later
"""The adapters, as far as Debian's packages go. ecosystem.py has their real callers."""
import contextlib
import io
import os
import pickle
import select
from typing import Any
from unittest import mock

import fsspec
import numpy
from support import MIB, PATIENCE, PoolCase, address_of, bytes_of

import famfs
from famfs import arrays
from famfs.fsspec import FamfsFileSystem
from famfs.lmcache import Completion, Connector

fsspec.register_implementation("famfs", FamfsFileSystem, clobber=True)


class Fsspec(PoolCase):
    def test_urls(self) -> None:
        with fsspec.open(f"famfs://{self.path}:/d/odd:/f.gz", "wt", compression="infer") as file:
            file.write("text")
        self.assertEqual(self.b.listdir("d/odd:"), ["f.gz"])
        fs, path = fsspec.core.url_to_fs(f"famfs://{self.path}:/d/")
        self.assertEqual((path, fs.find(path)), ("/d", ["/d/odd:/f.gz"]))
        self.assertEqual(fs.cat(fs.unstrip_protocol("/d/odd:/f.gz"))[:2], b"\x1f\x8b")
        self.assertRaisesRegex(ValueError, "not in", fs.exists, "famfs:///another/pool:/d")
        self.assertRaisesRegex(ValueError, "name the pool", fsspec.filesystem, "famfs")
        self.assertRaises(FileNotFoundError, fsspec.filesystem, "famfs", pool="/no/such/pool")
        with mock.patch.dict(os.environ, FAMFS_POOL=self.path):
            self.assertTrue(fsspec.filesystem("famfs").isdir("famfs://d"))
        self.assertTrue(pickle.loads(pickle.dumps(fs)).isdir("d"))

    def test_names_and_ranges(self) -> None:
        fs = FamfsFileSystem(self.a)
        fs.pipe({"d/f[1]": b"0123456789", "d/f1": b"other", "d/e/g": b""})
        self.assertEqual([fs.cat_file("d/f[1]", *ends) for ends in ((2, 4), (-3, None), (5, 2))],
                         [b"23", b"789", b""])
        fs.rm("d/f[1]")
        identity = fs.info("d/f1")["ino"]
        fs.mv("d/f1", "/d/./f1")
        fs.mv("d/f1", "d/")
        fs.mv("d/f1", "new/f")
        self.assertEqual(fs.info("new/f")["ino"], identity)
        for source, target in (("d", "d/e"), ("d/", "d/e"), ("d/e/*", "d/e")):
            self.assertRaisesRegex(OSError, "itself", fs.mv, source, target, recursive=True)
        fs.mv("d/e/*", "d/")
        self.assertEqual(fs.find("d"), ["/d/g"])
        self.assertRaises(IsADirectoryError, fs.rm, "d")
        fs.rm("d", recursive=True)
        self.assertEqual(fs.ls("", detail=False), ["/new"])

    def test_a_move_by_copying_loses_no_file(self) -> None:
        fs = FamfsFileSystem(self.a)
        files = {name: name.encode() for name in ("d/f1", "d/f[1]", "d/x/g", "d/y/g")}
        moves: list[tuple[object, object, int | None]] = [
            ("d/*/*", "d", None), (["d/f1"], "d/", None), (["d"], "d/x", None),
            (["d/x/g", "d/f1"], ["out", "d/x/g"], None), (["d/f[1]"], "out/", None),
            (["d/x/g", "d/y/g"], "out/", None), (["d"], ["out"], None), ("d", "out", 1),
            ("d/x/*", "d/y/../x/", None), (["d/y/g"], ["d/x/../y/g"], None)]
        for source, target, depth in moves:
            self.a.rmtree("/")
            fs.pipe(files)
            # Which of them can be done depends on the version of fsspec.
            with contextlib.suppress(OSError, AssertionError):
                fs.mv(source, target, recursive=True, maxdepth=depth)
            with self.subTest(source=source, target=target):
                self.assertCountEqual(map(fs.cat_file, fs.find("/")), files.values())
        self.a.rmtree("/")
        self.a.set_quota("q", MIB)
        fs.pipe(files)
        fs.mv("d", "q/d", recursive=True)
        fs.mv(["q/d/x/g", "q/d/y/g"], ["x", "y"])
        self.assertEqual(fs.find("/"), ["/q/d/f1", "/q/d/f[1]", "/x", "/y"])

    def test_a_writable_pool_does_not_pass_for_a_read_only_one(self) -> None:
        self.assertRaises(ValueError, FamfsFileSystem, self.a, readonly=True)

    def test_transactions(self) -> None:
        fs = FamfsFileSystem(self.a)
        with fs.transaction:
            fs.pipe_file("f", b"1")
            self.assertNotIn("f", self.b)
        with self.assertRaises(KeyError), fs.transaction:
            fs.pipe_file("f", b"2")
            raise KeyError
        self.holds(self.b.get("f"), b"1")

    def test_a_pool_that_is_made_anew_is_noticed(self) -> None:
        FamfsFileSystem(self.path).pipe_file("old", b"")
        os.remove(self.path)
        famfs.mkfs(self.path, self.SIZE)
        self.assertEqual(FamfsFileSystem(self.path).ls("/"), [])


class Arrays(PoolCase):
    def test_npy(self) -> None:
        grid = numpy.arange(24.0).reshape(2, 3, 4)
        for array in (grid, grid.T, grid[:, ::2], grid[:0], numpy.array(5), grid.astype(">i2"),
                      numpy.array(["2026-01-01"], "M8[D]"),
                      numpy.ones(3, [("é", "i1"), ("y", "f8")])):
            arrays.put_array(self.a, "f", array)
            view = self.b.get("f")
            for found in (arrays.get_array(self.b, "f"), numpy.load(io.BytesIO(view))):
                self.assertEqual((found.dtype, found.shape), (array.dtype, array.shape))
                numpy.testing.assert_array_equal(found, array)
        with self.a.open("g", "wb") as file:
            numpy.save(file, grid)
        found, view = arrays.get_array(self.b, "g"), self.b.get("g")
        self.assertEqual(found.ctypes.data, address_of(view) + len(view) - grid.nbytes)
        self.assertFalse(found.flags.writeable)
        self.a.put("short", view[:-1])
        self.assertRaisesRegex(ValueError, "shorter", arrays.get_array, self.b, "short")
        self.assertRaises(TypeError, arrays.put_array, self.a, "f", numpy.array([{}]))

    def test_tensors(self) -> None:
        tensors = {"odd": numpy.array([True, False, True]), "none": numpy.zeros((0, 2), "f2"),
                   "wide": numpy.arange(6, dtype=">f8").reshape(2, 3).T,
                   "one": numpy.array(3, "i4")}
        arrays.put_tensors(self.a, "f", tensors, {"format": "np"})
        found = arrays.get_tensors(self.b, "f", "numpy")
        self.assertEqual(found.keys(), tensors.keys())
        for name, tensor in found.items():
            self.assertTrue(tensor.flags.aligned and tensor.shape == tensors[name].shape)
            numpy.testing.assert_array_equal(tensor, tensors[name])
        for cut in (0, 20, -1):
            self.a.put("short", self.a.get("f")[:cut])
            self.assertRaises(ValueError, arrays.get_tensors, self.b, "short", "numpy")
        metadata: dict[str, Any] = {"step": 5}
        self.assertRaises(TypeError, arrays.put_tensors, self.a, "f", tensors, metadata)
        masked = numpy.ma.array([1, 2], mask=[False, True])
        self.assertRaisesRegex(TypeError, "mask", arrays.put_tensors, self.a, "f", {"m": masked})


class LMCache(PoolCase):
    def result(self, connector: Connector, number: int) -> Completion:
        self.assertTrue(select.select([connector.event_fd()], [], [], PATIENCE)[0])
        [completion] = connector.drain_completions()
        self.assertEqual(completion[0], number)
        self.assertFalse(select.select([connector.event_fd()], [], [], 0)[0])
        return completion

    def test_chunks_cross_hosts(self) -> None:
        one = Connector(self.path, quota_gb=8 / 1024, host="a")
        two = Connector(self.path, host="b")
        self.addCleanup(one.close)
        self.addCleanup(two.close)
        keys = ["org/model@0@ab", "org%2Fmodel@0@ab", "..", "x" * 300, "x" * 301]
        values = [memoryview(bytes_of(key, 1000)) for key in keys]
        self.assertTrue(self.result(one, one.submit_batch_set(keys, values))[1])
        self.assertEqual(self.result(two, two.submit_batch_exists([*keys, "none"]))[3],
                         [True] * 5 + [False])
        buffers = [memoryview(bytearray(size)) for size in [1000] * 6 + [999, 1001]]
        number = two.submit_batch_get([*keys, "none", *keys[:2]], buffers)
        self.assertEqual(self.result(two, number)[3], [True] * 5 + [False] * 3)
        self.assertEqual(buffers[:5], values)
        self.assertEqual(self.result(two, two.submit_batch_delete(["..", "none"]))[3],
                         [True, False])
        with self.assertLogs("famfs.lmcache"):
            failed = self.result(one, one.submit_batch_set(["large"], [memoryview(bytes(9 * MIB))]))
        self.assertFalse(failed[1])
        self.assertIn("quota", failed[2])
