#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# flock(2) across hosts.
. "$(dirname "$0")/../cli/lib.sh"
need python3
two_hosts 64M
mount_as c

each=$(rounds 400)
echo 0 >a/counter
"$TOP/tests/mount/workloads" count a/counter "$each" &
famfs logplay b
"$TOP/tests/mount/workloads" count b/counter "$each"
wait $!
same "$(flock -s c/counter cat c/counter)" $((2 * each))

# Shared with shared, and nothing else; on a read-only mount too.
exec 3<c/counter
flock -s 3
flock -n -s a/counter true
exits 9 '^$' flock -n -E 9 -x b/counter true
exits 9 '^$' flock -w 0.1 -E 9 -x b/counter true
flock -x 3
exits 9 '^$' flock -n -E 9 -s a/counter true
exits 9 '^$' flock -n -E 9 -s c/counter true
exec 3<&-
flock a/counter true

# A process's death releases its lock, and so does its server's.
(exec 3<a/counter && flock 3 && touch held && exec sleep 600) &
eventually test -e held
exits 9 '^$' flock -n -E 9 b/counter true
kill -9 $!
flock b/counter true
exec 3<c/counter
flock 3
server=$(server_of c)
kill -9 "$server"
eventually is_gone "$server"
exec 3<&-
on c famfs ls pool:/ >/dev/null
flock b/counter true

# Descriptors and mappings that were open already are brought up to date.
python3 - <<'END'
import fcntl, mmap, os

fds = [os.open(f"{host}/shared", os.O_RDWR | os.O_CREAT) for host in "ab"]
fcntl.flock(fds[0], fcntl.LOCK_EX)
os.write(fds[0], bytes(4096))
fcntl.flock(fds[0], fcntl.LOCK_UN)
maps = {}
for turn in range(200):
    fd = fds[turn % 2]
    fcntl.flock(fd, fcntl.LOCK_EX)
    view = maps.setdefault(fd, mmap.mmap(fd, 4096))
    assert view[0] == turn, (turn, view[0])
    view[0] += 1
    assert os.lseek(fd, 0, os.SEEK_END) == 4096 + turn
    assert os.pread(fd, 1000, 4096) == bytes(range(turn))
    os.write(fd, bytes([turn]))
    fcntl.flock(fd, fcntl.LOCK_UN)
END

# Threads that share a descriptor share its one lock.
python3 - <<'END'
import fcntl, os, threading

def lock_and_unlock():
    for _ in range(100):
        fcntl.flock(fd, fcntl.LOCK_SH)
        fcntl.flock(fd, fcntl.LOCK_UN)

fd = os.open("a/shared", os.O_RDWR)
threads = [threading.Thread(target=lock_and_unlock, daemon=True) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join(10)
    assert not thread.is_alive()
fcntl.flock(os.open("b/shared", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
END
clean
