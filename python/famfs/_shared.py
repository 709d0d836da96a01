# SPDX-License-Identifier: LGPL-2.1-or-later
"""Handles that last as long as the process, for pools that come and go with each task.

Joining reads the whole catalog and takes one of the host's seats, and a handle's views get cheaper
as it is used.
"""
import atexit
import errno
import functools
import os

from famfs._native import Handle

_handles: dict[tuple[bytes, str | None, bool], tuple[tuple[int, int], Handle]] = {}
atexit.register(_handles.clear)


def _is_current(handle: Handle) -> bool:
    """A handle ends when its pool is formatted again, or its host is evicted."""
    try:
        return handle.usable and bool(handle.describe())
    except OSError as failure:
        if failure.errno != errno.ENODEV:
            raise
        return False


def handle_for(pool: str | bytes, host: str | None, readonly: bool) -> Handle:
    """Threads that race may each make one, which does no harm."""
    found = os.stat(pool)
    key, node = (os.fsencode(pool), host, readonly), (found.st_dev, found.st_ino)
    known = _handles.get(key)
    if known and known[0] == node and _is_current(known[1]):
        return known[1]
    handle = Handle(pool, host, readonly)
    _handles[key] = node, handle
    return handle


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        return file.read().strip()
