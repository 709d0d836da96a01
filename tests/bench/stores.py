# SPDX-License-Identifier: LGPL-2.1-or-later
"""famfs's Python package and its rivals, behind one interface. Each process makes its own."""
import contextlib
import ctypes
import mmap
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from typing import Any, Protocol

import lmdb
import numpy
import redis

import famfs

NONTEMPORAL = 2  # libpmem's flag
POPULATED = mmap.MAP_SHARED | mmap.MAP_POPULATE


def read_all(buffer: Any) -> int:
    return int(numpy.add.reduce(numpy.frombuffer(buffer, "u8")))


class Store(Protocol):
    def put(self, key: str, value: Any) -> None: ...

    def read(self, key: str) -> int:
        """Gets the value, and adds up all its words."""

    def exists(self, keys: list[str]) -> list[Any]: ...


class Famfs:
    def __init__(self, path: str, host: str, threads: int = 0) -> None:
        self.pool, self.threads = famfs.open(path, host), threads
        self.exists = self.pool.exists_many

    def put(self, key: str, value: Any) -> None:
        self.pool.put(key, value, threads=self.threads)

    def read(self, key: str) -> int:
        return read_all(self.pool.get(key))


class Redis:
    def __init__(self, port: int) -> None:
        self.client = redis.Redis("127.0.0.1", port)

    def put(self, key: str, value: Any) -> None:
        self.client.set(key, memoryview(value))

    def read(self, key: str) -> int:
        return read_all(self.client.get(key))

    def exists(self, keys: list[str]) -> list[Any]:
        pipeline = self.client.pipeline(transaction=False)
        for key in keys:
            pipeline.exists(key)
        return list(pipeline.execute())


class BareRedis(Redis):
    """The least that any client could do for a get: the reply goes straight into one buffer."""

    def __init__(self, port: int, size: int) -> None:
        super().__init__(port)
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        buffer = memoryview(numpy.zeros(64 + size + 2, "u1"))
        self.reply, self.value = buffer[64 - len(f"${size}\r\n"):], buffer[64:-2]

    def read(self, key: str) -> int:
        self.socket.sendall(f"GET {key}\r\n".encode())
        self.socket.recv_into(self.reply, 0, socket.MSG_WAITALL)
        return read_all(self.value)


class Lmdb:
    def __init__(self, path: str) -> None:
        self.env = lmdb.open(path, map_size=8 << 30, writemap=True, sync=False, meminit=False)

    def put(self, key: str, value: Any) -> None:
        with self.env.begin(write=True) as transaction:
            transaction.put(key.encode(), value)

    def read(self, key: str) -> int:
        with self.env.begin(buffers=True) as transaction:
            return read_all(transaction.get(key.encode()))

    def exists(self, keys: list[str]) -> list[Any]:
        with self.env.begin(buffers=True) as transaction:
            return [transaction.get(key.encode()) is not None for key in keys]


class Files:
    """Whole or absent too, by a rename. Large ones are mapped, which is faster than reading."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        os.makedirs(f"{folder}/kv", exist_ok=True)

    def put(self, key: str, value: Any) -> None:
        with open(f"{self.folder}/new", "wb", buffering=0) as file:
            file.write(value)
        os.rename(f"{self.folder}/new", f"{self.folder}/{key}")

    def read(self, key: str) -> int:
        with open(f"{self.folder}/{key}", "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < 1 << 20:
                return read_all(file.read())
            return read_all(mmap.mmap(file.fileno(), 0, POPULATED, mmap.PROT_READ))

    def exists(self, keys: list[str]) -> list[Any]:
        return [os.access(f"{self.folder}/{key}", os.F_OK) for key in keys]


class Memory:
    """No store at all: a place for each key in one mapping, and libpmem's streaming copy."""

    def __init__(self, path: str, size: int) -> None:
        with open(path, "r+b") as file:
            self.memory = memoryview(mmap.mmap(file.fileno(), 0, POPULATED))
        self.size, self.start = size, numpy.frombuffer(self.memory, "u1").ctypes.data
        self.copy = ctypes.CDLL("libpmem.so.1").pmem_memcpy
        self.copy.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint

    def place(self, key: str) -> int:
        return int(key[-8:]) * self.size % len(self.memory)

    def put(self, key: str, value: Any) -> None:
        self.copy(self.start + self.place(key), value.ctypes.data, self.size, NONTEMPORAL)

    def read(self, key: str) -> int:
        at = self.place(key)
        return read_all(self.memory[at:at + self.size])


@contextlib.contextmanager
def redis_server() -> Iterator[int]:
    """Gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = int(probe.getsockname()[1])
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(ConnectionError):
                    socket.create_connection(("127.0.0.1", port)).close()
                    break
                time.sleep(0.01)
            yield port
        finally:
            server.kill()
