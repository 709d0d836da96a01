#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# What one host does, another sees: names, contents, and space that is still held.
. "$(dirname "$0")/../cli/lib.sh"
two_hosts 128M

reads() { [ "$(cat "$1")" = "$2" ]; }

# A new name is never missing, with no waiting.
for i in {1..200}; do
	[ ! -e "b/$i" ]
	: >"a/$i"
	[ -e "b/$i" ]
done
rm b/*

# Changes to what the kernel has cached come by themselves, and at once after logplay.
famfs umount b
mount_as b -o rw -t 3600
echo one >a/file
reads b/file one
exec 3<b/file
echo 'two, and longer' >a/file
eventually reads b/file 'two, and longer'
for i in {1..30}; do
	echo "$i" >a/new
	chmod 600 a/new
	mv a/new a/file
	famfs logplay b
	same "$(cat b/file) $(stat -c %a b/file)" "$i 600"
	chmod 640 a/file
	famfs logplay b
	same "$(stat -c %a b/file)" 640
done
same "$(cat <&3)" 'two, and longer'
exec 3<&-
rm a/file
famfs logplay b
[ ! -e b/file ]

awkward_tree tree
famfs cp -r tree a
same_tree tree a/tree
famfs logplay b
same_tree tree b/tree
famfs cp -r b/tree out
same_tree tree out
famfs check b >/dev/null
famfs rm -r b/tree
[ ! -e b/tree ]

# Readers keep v1 through an exchange and a removal, while the pool is filled.
mkdir a/v1 a/v2
head -c 30M /dev/urandom | tee v1 >a/v1/model
echo v2 >a/v2/model
famfs logplay b
exec 3<b/v1/model
famfs mv --exchange a/v1 a/v2
famfs rm -r a/v2
famfs logplay b
reads b/v1/model v2
eventually df_is pinned $((30 << 20)) a
exits 0 '^b pins 30.0 MiB of model' famfs df a

# A full pool fails the write that meets it, and keeps what was written before.
dd if=/dev/zero of=a/filler bs=1M 2>dd.out && fail "the pool has no end"
grep -q 'error writing.*No space left' dd.out
famfs logplay b
same "$(stat -c %s b/filler)" "$(sed -n 's/ bytes.*//p' dd.out)"
cmp v1 - <&3
exec 3<&-
eventually df_is pinned 0 a
rm b/filler
head -c 80M /dev/zero >a/filler

# A grown file ends up mappable by huge pages, with no excess.
rm a/filler
dd if=v1 of=a/grown bs=10000 status=none
is_tidy() {
	[ "$(famfs getmap --json pool:/grown |
		jq -c '.[0].extents | [(map(.length) | add), (map(.offset % 2097152, .file_offset % 2097152) | max)]')" = \
		"[$((30 << 20)),0]" ]
}
eventually is_tidy
cmp v1 b/grown

# A host that has a log open makes way for another.
exec 3>>a/log
echo first >&3
echo second >>b/log
exec 3>&-
echo third >>a/log
famfs logplay b
reads b/log $'first\nsecond\nthird'

# One that has made a file only to read it keeps nobody from growing it.
flock -s a/followed sh -c 'echo first >>a/followed && echo second >>b/followed'
reads b/followed $'first\nsecond'

famfs fsck a >/dev/null
