# SPDX-License-Identifier: LGPL-2.1-or-later
"""late_append.py SERVER PATH: an append is in no page until the server has said where the end is."""
import ctypes
import mmap
import os
import signal
import sys
import threading
import time

server, path = int(sys.argv[1]), sys.argv[2]
FIRST, SECOND = b"1" * 100, b"2" * 100

with open(path, "wb") as file:
    file.write(FIRST)
page = mmap.mmap(os.open(path, os.O_RDWR), 0)
assert page[:] == FIRST
end = ctypes.addressof(ctypes.c_char.from_buffer(page)) + len(FIRST)
appender = os.open(path, os.O_RDWR | os.O_APPEND)
tail = ctypes.create_string_buffer(len(SECOND))
# The second may have to wait for the server too.
threads = [
    threading.Thread(target=os.write, args=(appender, SECOND)),
    threading.Thread(target=ctypes.memmove, args=(tail, end, len(SECOND))),
]
os.kill(server, signal.SIGSTOP)
time.sleep(0.1)
for thread in threads:
    thread.start()
    thread.join(0.2)
seen = tail.raw
os.kill(server, signal.SIGCONT)
for thread in threads:
    thread.join()
assert seen == bytes(len(SECOND)), "the append was in the page before the server saw it"
assert os.pread(appender, 4096, 0) == FIRST + SECOND
if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 6):
    assert mmap.mmap(appender, 0)[:] == FIRST + SECOND
