# SPDX-License-Identifier: LGPL-2.1-or-later
"""One host appends to a log without pause, and another truncates it, as logrotate does.

The appender's kernel goes on with the old size. No open there may read zeros for it.
Usage: rotated_log.py ROUNDS PATH PATH_ON_THE_OTHER_HOST
"""

import os
import signal
import sys
import time

rounds, here, there = int(sys.argv[1]), sys.argv[2], sys.argv[3]


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


for _ in range(rounds):
    with open(here, "wb") as file:
        file.write(b"o" * 200000)
    log = os.open(here, os.O_WRONLY | os.O_APPEND)
    early = os.open(here, os.O_RDONLY)
    appender = os.fork()
    if not appender:
        while True:
            os.write(log, b"a line of the log\n")
    try:
        while len(read(here)) == 200000:
            pass
        os.truncate(there, 0)
        end = time.monotonic() + 0.05
        while time.monotonic() < end:
            # It has taken no step since, so it may find zeros; but they must not stay.
            os.pread(early, 1 << 16, 0)
            assert 0 not in read(here), "an open after the truncation read zeros"
    finally:
        os.kill(appender, signal.SIGKILL)
        os.waitpid(appender, 0)
    os.close(log)
    os.close(early)
    assert read(here) == read(there), "the hosts differ"
    os.unlink(here)
