#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# famfs cache, over a slow origin that counts what it serves. $MIB is the size of the tree.
. "$(dirname "$0")/../cli/lib.sh"
need python3
MIB=${MIB:-128}
two_hosts $((2 * MIB + 64))M
mount_as c
mount_as d

mkdir -p files/tree/sub origin
head -c $((MIB / 2))M /dev/urandom >files/tree/large
head -c $((MIB / 2 - 1))M /dev/urandom | split -b 3000001 - files/tree/sub/part
head -c 1M /dev/urandom | split -b 20001 - files/tree/small
: >files/tree/empty
"$BUILD/tests/mount/slow_origin" files "$T/origin" counter 300
size=$((MIB << 20))
large=$((size / 2))

served() { od -An -td8 counter | tr -d ' '; }
mark() { marked=$(served); }
served_at_most() { # BYTES WHAT
	local bytes=$(($(served) - marked))
	echo "$2: the origin served $bytes bytes, of $1 allowed"
	[ "$bytes" -le "$1" ]
}
present() { famfs cache status --json "$1" | jq .present; }
sums() { (cd "$1" && find . -type f -print0 | sort -z | xargs -0 cksum); }
show_all() { for host in a b c d; do famfs logplay $host; done; }
sums files/tree >expected

famfs cache add --lazy origin/tree a
same "$(served) $(famfs cache status --json a/tree | jq -r '"\(.present) \(.size)"')" "0 0 $size"
same "$(stat -c '%a %s' b/tree/large)" "444 $large"
exits 1 'permitted|read-only|denied' bash -c 'echo x >>a/tree/large'
mark
for host in d c b a; do
	famfs logplay $host
	sums $host/tree | cmp - expected
done
served_at_most $((size * 11 / 10)) 'four hosts in turn'
same "$(present pool:/tree)" $size

full=$(df_of used)
famfs cache drop a/tree
same "$(present b/tree)" 0
space_is_back() { [ "$(df_of used)" -le $((full - size)) ]; }
eventually space_is_back
show_all
mark
readers=()
for host in a b c d; do
	sums $host/tree | cmp - expected &
	readers+=($!)
done
for reader in "${readers[@]}"; do wait "$reader"; done
served_at_most $((size * 11 / 10)) 'four hosts at once'

# Sparse reading fetches little, and what is absent is no hole.
famfs cache drop a/tree
show_all
mark
python3 - <<'END'
import os, random

random.seed(1)
cached, origin = (os.open(f"{top}/tree/large", os.O_RDONLY) for top in ("c", "files"))
size = os.fstat(cached).st_size
for page in random.sample(range(size // 4096), size // 4096 // 100):
    assert os.pread(cached, 4096, page * 4096) == os.pread(origin, 4096, page * 4096)
assert os.lseek(cached, 0, os.SEEK_HOLE) == size
END
served_at_most $((large * 2 / 100)) '1% in random pieces'
cp --sparse=always c/tree/large copy
cmp copy files/tree/large
famfs run -- cmp b/tree/sub/partaa files/tree/sub/partaa
famfs cat pool:/tree/sub/partab | cmp - files/tree/sub/partab

# A fill that is killed halfway goes on from there, on a read-only mount too.
famfs cache drop pool:/tree
mark
famfs cache fill -t 1 pool:/tree &
until [ $(($(served) - marked)) -gt $((size / 2)) ]; do :; done
kill -9 $! || true
wait $! || true
famfs cache fill c/tree
served_at_most $((size + (24 << 20))) 'a killed fill, and the next'
same "$(present a/tree)" $size
show_all
sums d/tree | cmp - expected
famfs scrub pool

# A changed origin never gives a mix, and readers keep their version through a refresh.
head -c 8M /dev/urandom >files/model
cp files/model v1
famfs cache add origin/model a/whole
famfs cache add --lazy origin/model a/lazy
cmp -n 4096 b/lazy v1
exec 3<b/whole
head -c 8M /dev/urandom >files/model
cmp -n 4096 c/lazy v1
exits 1 'stale' bash -c 'tail -c 10 c/lazy'
exits 1 'changed' famfs cache fill a/lazy
exits 135 '^$' python3 -c 'import mmap; f = open("c/lazy"); mmap.mmap(f.fileno(), 0, prot=1)[-1]' 2>/dev/null
famfs cache refresh a/whole a/lazy
same "$(present a/whole) $(present a/lazy)" "$((8 << 20)) 0"
show_all
cmp b/whole files/model
cmp c/lazy files/model
cmp v1 - <&3
exec 3<&-

# An origin that is missing or hangs stalls nothing else.
echo data | tee files/hangs >files/goes
famfs cache add --lazy origin/hangs a
famfs cache add --lazy origin/goes a
rm files/goes
exits 1 'origin' famfs cat pool:/goes
exits 1 "a/goes: the origin $T/origin/goes: no such" famfs cache refresh a/goes
touch files/hangs.hang
cat a/hangs >hung.out &
echo other >a/other
famfs cache drop a/lazy
cmp a/lazy files/model
[ ! -s hung.out ]
if [ "$MIB" -ge 1024 ]; then exits 1 'origin' famfs cat pool:/hangs; fi
rm files/hangs.hang
wait $! || true
same "$(cat a/hangs)" data

# A full pool gives up cached data, and never an ordinary file.
exits 1 'not a cached file' famfs cache add origin/hangs a/other
exits 1 'not a cached file' famfs cache drop a/other
famfs creat -s $((2 * MIB))M a/ordinary
[ "$(present a/tree)" -lt $size ]
same "$(cat b/other)" other
rm a/ordinary
show_all
sums b/tree | cmp - expected
clean
