# SPDX-License-Identifier: LGPL-2.1-or-later
"""A pool as a second-level store of LMCache, which loads this as a `native_plugin`:

    {"type": "native_plugin", "module_path": "famfs.lmcache", "class_name": "Connector",
     "adapter_params": {"pool": "/dev/dax0.0", "quota_gb": 512}}
"""
import hashlib
import itertools
import logging
import os
import threading
import urllib.parse
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from famfs._changes import NAME_MAX
from famfs._pool import Pool

__all__ = ["Connector"]

# The request's number, whether it succeeded, why not, and an answer for each key.
Completion = tuple[int, bool, str, list[bool] | None]

_log = logging.getLogger(__name__)


class Connector:
    """Keeps each chunk as a file in `directory`.

    `quota_gb` gives that a quota which evicts, in GiB. Without it the directory keeps the quota
    that it has. `workers` requests copy at once.
    """

    def __init__(self, pool: str, directory: str = "lmcache", quota_gb: float | None = None,
                 host: str | None = None, workers: int = 4) -> None:
        self._copiers = ThreadPoolExecutor(workers, "famfs-lmcache")
        self._pool, self._directory = Pool(pool, host), directory
        self._pool.mkdir(directory, parents=True, exist_ok=True)
        if quota_gb is not None:
            self._pool.set_quota(directory, int(quota_gb * 2**30), evict=True)
        # A lookup is on the path to the first token, so it never queues behind a copy.
        self._prober = ThreadPoolExecutor(1, "famfs-lmcache-exists")
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._completions: list[Completion] = []
        # It holds one byte while there are completions.
        self._pipe: tuple[int, ...] = os.pipe()

    def _path(self, key: str) -> str:
        """Keys hold models' names, with slashes, and salts of any length. No two share a file."""
        name = urllib.parse.quote(key, safe="@", errors="surrogatepass")
        if not 0 < len(name) <= NAME_MAX or name[0] == ".":
            name = "#" + hashlib.sha256(name.encode()).hexdigest()
        return f"{self._directory}/{name}"

    def _submit(self, executor: ThreadPoolExecutor, keys: Sequence[str],
                work: Callable[[list[str]], list[bool] | None]) -> int:
        number, keys = next(self._numbers), list(keys)

        def run() -> None:
            try:
                completion = number, True, "", work([self._path(key) for key in keys])
            except Exception as failure:
                # LMCache does not show the reason.
                _log.warning("a request for %d chunks failed: %s", len(keys), failure)
                completion = number, False, str(failure), [False] * len(keys)
            with self._lock:
                if not self._completions:
                    os.write(self._pipe[1], b"!")
                self._completions.append(completion)

        executor.submit(run)
        return number

    def _load(self, path: str, buffer: memoryview) -> bool:
        """A chunk of another size is a miss, never a part of a hit."""
        try:
            return self._pool.get_into(path, buffer) == buffer.nbytes
        except (FileNotFoundError, ValueError):
            return False

    def submit_batch_set(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        values = list(buffers)
        return self._submit(self._copiers, keys, lambda paths: self._pool.put_many(
            list(zip(paths, values, strict=True))))

    def submit_batch_get(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        targets = list(buffers)
        return self._submit(self._copiers, keys, lambda paths: [
            self._load(path, buffer) for path, buffer in zip(paths, targets, strict=True)])

    def submit_batch_exists(self, keys: Sequence[str]) -> int:
        return self._submit(self._prober, keys, self._pool.exists_many)

    def submit_batch_delete(self, keys: Sequence[str]) -> int:
        return self._submit(self._copiers, keys, self._pool.remove_many)

    def event_fd(self) -> int:
        """Readable while there are completions."""
        return self._pipe[0]

    def drain_completions(self) -> list[Completion]:
        with self._lock:
            completions, self._completions = self._completions, []
            if completions and self._pipe:
                os.read(self._pipe[0], 1)
        return completions

    def close(self) -> None:
        """Finishes the requests first, as their buffers are the caller's."""
        self._copiers.shutdown()
        self._prober.shutdown()
        self._pool.close()
        with self._lock:
            for fd in self._pipe:
                os.close(fd)
            self._pipe = ()
