#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The kernel keeps a file's pages from one open to the next, for just as long as they are right.
. "$(dirname "$0")/../cli/lib.sh"
need fincore
two_hosts 64M

pages_of() { fincore -nro PAGES "$1"; }
begins() { same "$(head -c ${#1} b/file)" "$1"; }
overwrite() { printf %s "$2" | "${@:3}" dd of="$1" conv=notrunc status=none; }
read_whole() {
	cmp a/file b/file
	same "$(pages_of b/file)" $(((1 << 20) / $(getconf PAGESIZE)))
}

head -c 1M /dev/urandom >a/file
famfs logplay b
read_whole

# An open does not take them from a mapping either.
python3 - <<'END'
import mmap, resource
with open("b/file", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as m:
    before = m[::4096]
    open("b/file", "rb").close()
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    assert m[::4096] == before and resource.getrusage(resource.RUSAGE_SELF).ru_majflt == faults
END

# Another host's write is read at once, with the size and the time as they were. The stopped
# notifier drops nothing, so this is the open's doing.
read_whole
notifier=$(pgrep -P "$(server_of b)" fuse-notifier)
kill -STOP "$notifier"
overwrite a/file other
found=$(timeout 10 head -c 5 b/file) || true
kill -CONT "$notifier"
same "$found" other
famfs logplay b

# This host's own: through the pages, past them, and straight to the pool.
read_whole
overwrite b/file plain
read_whole
overwrite b/file direct famfs run --
begins direct
read_whole
truncate -s 3 b/file
begins dir
printf t >>b/file
same "$(cat b/file)" dirt

# What a mapping has stored past the end goes with the last close.
python3 - <<'END'
import ctypes, mmap
with open("b/file", "r+b") as file, mmap.mmap(file.fileno(), 0) as m:
    ctypes.memmove(ctypes.addressof(ctypes.c_char.from_buffer(m)) + 4, b"y", 1)
END
has_no_pages() { [ "$(pages_of b/file)" = 0 ]; }
eventually has_no_pages

# Pages are not kept for an open that may store to a hole, as a full pool could not refuse that.
truncate -s 1M b/sparse
cat b/sparse >/dev/null
exec {sparse}<>b/sparse
same "$(pages_of b/sparse)" 0
exec {sparse}<&-

# A draft appears with what a mapping has stored.
python3 - <<'END'
import mmap, os
draft = "b/\1famfs-draft\1x@8192,0,0,0"
with open(draft, "w+b") as file, mmap.mmap(file.fileno(), 0) as m:
    m[:4] = b"mine"
    os.rename(draft, "b/drafted")
    assert open("a/drafted", "rb").read(4) == b"mine"
END

# Nobody tells the kernel of a change that is made while it has no server.
begins dirt
keeper=$(keeper_of b)
kill -STOP "$keeper"
kill -9 "$(server_of b)"
overwrite a/file anew
kill -CONT "$keeper"
begins anew
