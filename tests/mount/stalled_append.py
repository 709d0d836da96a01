# SPDX-License-Identifier: LGPL-2.1-or-later
"""stalled_append.py SERVER BUSY WAITING: a host that has waited long to append still gets its turn.

BUSY and WAITING are one file on two mounts. SERVER, which serves BUSY, stalls for a while.
"""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

STALL_SECONDS = 2


def main(server: int, busy_path: str, waiting_path: str) -> None:
    busy = os.open(busy_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    waiting = os.open(waiting_path, os.O_WRONLY | os.O_APPEND)
    done = threading.Event()

    def keep_appending() -> int:
        count = 0
        while not done.wait(0.001):
            count += os.write(busy, b"a")
        return count

    count = os.write(busy, b"a")
    os.kill(server, signal.SIGSTOP)
    threading.Timer(STALL_SECONDS, os.kill, (server, signal.SIGCONT)).start()
    with ThreadPoolExecutor() as pool:
        appended = pool.submit(keep_appending)
        try:
            os.write(waiting, b"b")
        finally:
            done.set()
        count += appended.result()
    os.close(busy)
    os.close(waiting)
    with open(waiting_path, "rb") as file:
        found = file.read()
    assert (found.count(b"a"), found.count(b"b"), len(found)) == (count, 1, count + 1)


main(int(sys.argv[1]), sys.argv[2], sys.argv[3])
