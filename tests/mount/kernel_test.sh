#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Habits of the kernel's FUSE client and of libfuse that a server has to allow for.
. "$(dirname "$0")/../cli/lib.sh"
need python3
two_hosts 256M

# The kernel splits a large direct write, and the parts of an append must keep their order.
head -c 64M /dev/urandom >data
dd if=data of=a/appended bs=32M oflag=direct,append conv=notrunc status=none
cmp data a/appended
rm a/appended

# A change that overtakes the reply to a file's first lookup must not be lost on the kernel.
famfs umount b
mount_as b -t 3600
python3 - "$(rounds 2000)" <<'END'
import os, subprocess, sys

names = [str(n) for n in range(int(sys.argv[1]))]
(looking, looked), (made, making) = os.pipe(), os.pipe()
if not os.fork():
    os.close(making)
    for name in names:
        os.write(looked, b".")
        os.read(made, 1)
        os.stat(f"b/{name}")
    os._exit(0)
os.close(looked)
for name in names:
    with open(f"a/{name}", "wb", buffering=0) as file:
        file.write(b"data")
        os.read(looking, 1)
        os.write(making, b".")
assert os.wait()[1] == 0
subprocess.run(["famfs", "logplay", "b"], check=True)
stale = [name for name in names if os.stat(f"b/{name}").st_size != 4]
assert not stale, stale
END

# A server whose mount was detached leaves alone what is mounted there since.
server=$(server_of b)
exec 3<b/0
famfs umount -l b
mount_as b 3<&-
kill "$server"
eventually is_gone "$server"
exec 3<&-
same "$(cat b/0)" data
