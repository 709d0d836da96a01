#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# What all verbs share: help, bad usage, and sizes as people type them.
. "$(dirname "$0")/lib.sh"

exits 0 '^famfs [0-9]' famfs --version
exits 2 usage famfs
exits 2 'no such verb' famfs clone
for verb in $(famfs --help | sed -n 's/^  \([a-z]\+\) .*/\1/p'); do
	exits 0 "usage: famfs $verb" famfs "$verb" --help
	exits 0 "usage: famfs $verb" famfs "$verb" '-?'
	exits "$([ "$verb" = fsck ] && echo 16 || echo 2)" "^famfs $verb: unknown option '--bogus'" \
		famfs "$verb" --bogus
done
exits 0 'usage: famfs mkfs' mkfs.famfs --help
exits 16 'operand is missing' fsck.famfs

new_pool 8G
while read -r text bytes; do
	famfs creat pool:/f --no-zero -s "$text"
	same "$(famfs ls --json pool:/f | jq '.[0].size')" "$bytes"
	famfs rm pool:/f
done <<'END'
0 0
4096 4096
010 10
0x1000 4096
0x1b 27
2m 2097152
2MB 2097152
4GiB 4294967296
1.5G 1610612736
.5k 512
END
for text in '' -1 1.5 1x 2mm 1e3 0x 1,000 16E 18446744073709551616 99999999999T; do
	exits 2 "'$text'" famfs creat -s "$text" pool:/f
done
exits 2 'size is missing' famfs creat pool:/f
exits 2 octal famfs creat -s 1 -m 999 pool:/f
exits 2 'no such user' famfs creat -s 1 -u no-such-user pool:/f
exits 2 'needs a value' famfs creat pool:/f -s
same "$(famfs ls pool:/)" ''

# Nothing outside famfs is touched.
mkdir plain
echo keep >plain/file
for command in 'rm -r plain' 'mkdir plain/d' 'mkdir -p plain/d/e' 'creat -s 1 plain/new' 'ls plain' \
	'mv plain/file plain/other' 'cp plain/file plain/other' 'cat plain/file' 'df plain'; do
	read -ra words <<<"$command"
	exits 1 'famfs mount' famfs "${words[@]}"
done
same "$(ls plain)" file
exits 1 'no such file' famfs rm -f mistyped:/file
exits 1 'standard output' bash -c 'famfs df pool >/dev/full'
exits 8 'standard output' bash -c 'famfs fsck pool >/dev/full'
