# SPDX-License-Identifier: LGPL-2.1-or-later
"""append.py COUNT PATH...: appends COUNT records through each name of a file, and follows the first."""
import errno
import multiprocessing
import os
import subprocess
import sys

RECORD = 1000
count, paths = int(sys.argv[1]), sys.argv[2:]


def records(path: str) -> list[bytes]:
    return [f"{path} {number}".encode().ljust(RECORD, b".") for number in range(count)]


def append(path: str, access: int) -> None:
    for record in records(path):
        written = 0
        while not written:
            fd = os.open(path, access | os.O_APPEND)
            try:
                written = os.write(fd, record)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
            os.close(fd)


for access in os.O_WRONLY, os.O_RDWR:
    follower = os.open(paths[0], os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    writers = [multiprocessing.Process(target=append, args=(path, access)) for path in paths]
    for writer in writers:
        writer.start()
    seen = bytearray()
    while any(writer.is_alive() for writer in writers):
        seen += os.read(follower, 1 << 16)
    assert not any(writer.exitcode for writer in writers)
    final = subprocess.check_output(["famfs", "cat", "pool:/" + os.path.basename(paths[0])])
    starts = range(0, len(final), RECORD)
    assert sorted(final[at : at + RECORD] for at in starts) == sorted(sum(map(records, paths), []))
    wrong = [at for at in starts if not final.startswith(seen[at : at + RECORD], at)]
    assert seen and not wrong, f"access {access}: {len(wrong)} records read wrong, from {wrong[:1]}"
    os.unlink(paths[0])
    subprocess.run(["famfs", "logplay", os.path.dirname(paths[1])], check=True)
