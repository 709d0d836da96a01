# SPDX-License-Identifier: LGPL-2.1-or-later
"""Files in memory that several hosts share, with no mount and no copy.

    with famfs.open("/dev/dax0.0") as pool:
        pool.put("models/weights", buffer)
        view = pool.get("models/weights")

See also famfs.arrays, famfs.fsspec and famfs.lmcache.
"""
try:
    from famfs import _native
except ImportError as error:
    if error.path:
        error.add_note("This build of famfs uses the system's libpmem, libdaxctl, libkmod, "
                       "libblkid, libuuid and libxxhash. The wheel from `make wheel` has its own.")
    raise

from famfs._changes import Path
from famfs._files import Draft, Reader, Writer
from famfs._native import Stat
from famfs._pool import Pool, Quota, Usage
from famfs._waiting import Event, Lock, Watch

__all__ = ["Draft", "Event", "Lock", "Path", "Pool", "Quota", "Reader", "Stat", "Usage", "Watch",
           "Writer", "mkfs", "open"]
__version__ = _native.VERSION


def open(pool: Path, host: str | None = None, *, readonly: bool = False) -> Pool:
    """Joins a /dev/daxX.Y, a /dev/pmemN or a pool file.

    `host` is this machine's name in the pool: by default $FAMFS_HOST, or else the machine id.
    With `readonly`, or with no right to write the pool, nothing is written to it, and get() copies.
    """
    return Pool(pool, host, readonly=readonly)


def mkfs(pool: Path, size: int = 0, *, label: str | None = None, host: str | None = None,
         force: bool = False, coherent: bool = False) -> None:
    """Makes an empty file system. `size` creates or resizes a pool file.

    `force` overwrites a file system that no host has joined. `coherent` promises that hardware
    keeps all hosts' caches coherent.
    """
    _native.format(pool, size, label, host, (_native.FORMAT_FORCE if force else 0)
                   | (_native.FORMAT_COHERENT if coherent else 0))
