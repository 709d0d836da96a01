# SPDX-License-Identifier: LGPL-2.1-or-later
"""For pytest: fsspec's abstract tests, and pandas, pyarrow, DuckDB, Dask, safetensors and torch."""
import pathlib
import posixpath
import signal
from collections.abc import Callable
from typing import Any

import dask.dataframe
import duckdb
import fsspec
import numpy
import pandas
import pyarrow
import pyarrow.dataset
import pyarrow.fs
import pytest
import safetensors.torch
import torch
from dask_job import two_hosts
from fsspec.tests import abstract
from support import MIB, PATIENCE, PoolCase, address_of

import famfs
from famfs import arrays


class Fixtures(abstract.AbstractFixtures):  # type: ignore[misc]
    def _fs(self, tmp_path: pathlib.Path) -> Any:
        famfs.mkfs(tmp_path / "pool", 32 * MIB)
        return fsspec.filesystem("famfs", pool=tmp_path / "pool")

    def _join(self) -> Callable[..., str]:
        return posixpath.join

    def _path(self) -> str:
        return "/"

    fs = pytest.fixture(_fs, name="fs")
    fs_join = pytest.fixture(_join, name="fs_join")
    fs_path = pytest.fixture(_path, name="fs_path")


for _name in dir(abstract):
    if _name.startswith("Abstract") and _name.endswith("Tests"):
        globals()[f"Test{_name}"] = type(f"Test{_name}", (getattr(abstract, _name), Fixtures), {})


def frame() -> Any:
    return pandas.DataFrame({"n": numpy.arange(100_000), "group": numpy.arange(100_000) % 4,
                             "text": "word"})


class Samples:
    """Each is a sum from a tensor that the worker inherited, and one from its own get."""

    def __init__(self, pool: famfs.Pool, inherited: Any) -> None:
        self.pool, self.inherited = pool, inherited

    def __len__(self) -> int:
        return 8

    def __getitem__(self, n: int) -> Any:
        return self.inherited[n].sum() + arrays.get_tensors(self.pool, f"s/{n}")["x"].sum()


class Callers(PoolCase):
    def url(self, path: str) -> str:
        return f"famfs://{self.path}:/{path}"

    def lies_in(self, path: str, address: int) -> None:
        view = self.b.get(path)
        self.assertIn(address - address_of(view), range(len(view)), "it is a copy")

    def test_pandas(self) -> None:
        frame().to_parquet(self.url("t/one.parquet"))
        frame().to_csv(self.url("t/one.csv.gz"), index=False)
        frame().to_parquet(self.url("parts"), partition_cols=["group"])
        pandas.testing.assert_frame_equal(pandas.read_csv(self.url("t/one.csv.gz")), frame())
        pandas.testing.assert_frame_equal(pandas.read_parquet(
            "famfs://t/one.parquet", storage_options={"pool": self.path, "host": "c"}), frame())
        self.assertEqual(pandas.read_parquet(self.url("parts")).n.sum(), frame().n.sum())

    def test_pyarrow(self) -> None:
        table = pyarrow.Table.from_pandas(frame())
        arrays.put_table(self.a, "t/one.arrow", table)
        fs = fsspec.filesystem("famfs", pool=self.b)
        wrapped = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fs))
        with wrapped.open_input_file("/t/one.arrow") as file:
            through_fsspec = pyarrow.ipc.open_file(file).read_all()
        for found in (arrays.get_table(self.b, "t/one.arrow"), through_fsspec):
            self.assertTrue(found.equals(table))
            self.lies_in("t/one.arrow", found["n"].chunk(0).buffers()[1].address)
        pyarrow.dataset.write_dataset(table, "/set", format="parquet", partitioning=["group"],
                                      filesystem=fs)
        self.assertEqual(pyarrow.dataset.dataset("/set", filesystem=fs).count_rows(), len(table))

    def test_duckdb(self) -> None:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
            db.register_filesystem(fsspec.filesystem("famfs", pool=self.path))
            for name in ("one", "two", "two"):
                db.sql(f"copy (from range(1000) t(n)) to '{self.url(f'd/{name}.parquet')}'")
            db.sql("copy (select range n, n % 2 odd from range(9)) to 'famfs://p' "
                   "(format parquet, partition_by odd)")
            for source in (self.url("d/*.parquet"), "famfs://d/*.parquet"):
                self.assertEqual(db.sql(f"select sum(n) from '{source}'").fetchall(), [(999_000,)])
            self.assertEqual(db.sql("select sum(odd) from 'famfs://p/*/*.parquet'").fetchall(),
                             [(4,)])
        self.assertEqual(self.b.listdir("d"), ["one.parquet", "two.parquet"])

    def test_dask_workers_that_are_different_hosts(self) -> None:
        with two_hosts():
            dask.dataframe.from_pandas(frame(), npartitions=16).to_parquet(self.url("set"))
            sums = dask.dataframe.read_parquet(self.url("set")).groupby("group").n.sum().compute()
            self.assertEqual(self.cli("hosts", self.path).count("worker-"), 2)
        self.assertEqual(sums.to_dict(), frame().groupby("group").n.sum().to_dict())

    def test_safetensors_and_torch(self) -> None:
        tensors = {"half": torch.randn(3, 5).bfloat16(), "flags": torch.tensor([True, False, True]),
                   "weight": torch.randn(64, 32), "one": torch.tensor(7), "none": torch.zeros(0, 3),
                   "small": torch.randn(9).to(torch.float8_e4m3fn)}
        self.a.put("theirs", safetensors.torch.save(tensors))
        arrays.put_tensors(self.a, "ours", {
            **tensors, "weight": tensors["weight"].T.contiguous().T.requires_grad_()})
        loaded = {name: arrays.get_tensors(self.b, name) for name in ("theirs", "ours")}
        for found in (*loaded.values(), safetensors.torch.load(bytes(self.b.get("ours")))):
            torch.testing.assert_close(found, tensors, rtol=0, atol=0)
        for name, found in loaded.items():
            self.lies_in(name, found["weight"].data_ptr())

        def store() -> None:
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)
            loaded["ours"]["one"].add_(1)

        child = self.start(store)
        child.join(PATIENCE)
        self.assertEqual((child.exitcode, loaded["ours"]["one"]), (-signal.SIGSEGV, 7))

    def test_a_tensor_over_a_draft_outlasts_it(self) -> None:
        with self.a.create("f", 4096) as buffer:
            tensor = torch.frombuffer(buffer, dtype=torch.uint8).fill_(3)
        del buffer
        self.assertEqual(tensor.sum(), 3 * 4096)
        self.holds(self.b.get("f"), b"\3" * 4096)

    def test_data_loader_workers(self) -> None:
        arrays.put_tensors(self.a, "all", {"x": torch.ones(8, 100_000)})
        for n in range(8):
            arrays.put_tensors(self.a, f"s/{n}", {"x": torch.tensor([n])})
        samples = Samples(self.b, arrays.get_tensors(self.b, "all")["x"])
        loader = torch.utils.data.DataLoader(samples, num_workers=2, persistent_workers=True,
                                             multiprocessing_context="fork")
        expected = [100_000 + n for n in range(8)]
        self.assertEqual([int(each) for each in loader], expected)
        samples.inherited = None
        self.a.remove("all")
        self.overwrite_free_space(self.a)
        self.assertEqual([int(each) for each in loader], expected)
