#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# mkdir, ls, mv and rm, from several hosts; and how names are printed.
. "$(dirname "$0")/lib.sh"
need script jq
new_pool 64M

put() { # TEXT PATH
	echo "$1" | famfs cp /dev/stdin "pool:$2"
}

famfs mkdir -p pool:/v1/sub// pool:/v2 pool:/v2 pool:
exits 1 exists famfs mkdir pool:/v1
exits 1 'no such' famfs mkdir pool:/x/y
put 1 /v1/model
put 2 /v2/model
put 3 /v2/.hidden
exits 1 'exists' famfs mkdir -p pool:/v1/model
exits 1 'not a directory' famfs mkdir -p pool:/v1/model/below
same "$(famfs ls -R pool:/)" $'pool:/:\nv1\nv2\n\npool:/v1:\nmodel\nsub\n\npool:/v1/sub:\n\npool:/v2:\nmodel'
same "$(famfs ls -A pool:/v2/)" $'.hidden\nmodel'
exits 0 '^-rw-r--r-- 1 .* 2 .* model$' famfs ls -l pool:/v1
exits 1 'not a directory' famfs ls pool:/v1/model/
exits 1 'is a directory' famfs cat pool:/v1

on b famfs mv --exchange pool:/v1 pool:/v2
same "$(famfs cat pool:/v1/model pool:/v2/model)" $'2\n1'
exits 1 'no such' famfs mv --exchange pool:/v1 pool:/v3
exits 1 'into itself' famfs mv pool:/v2 pool:/v2/sub
exits 1 'not empty' famfs mv -T pool:/v1 pool:/v2
exits 1 exists famfs mv -n pool:/v1/model pool:/v2
exits 1 'not a directory' famfs mv pool:/v1/model pool:/nowhere/
famfs mv pool:/v1/model pool:/v2
on c famfs mv pool:/v2/ pool:/v1
same "$(famfs cat pool:/v1/v2/model)" 2
famfs mkfs -q -s 32M other
exits 1 'same mount or pool' famfs mv pool:/v1 other:/

exits 1 'is a directory' famfs rm pool:/v1
exits 1 refusing famfs rm -r pool:/
exits 1 refusing famfs rm -r pool:/v1/v2/..
exits 1 'no such' famfs rm pool:/nothing
famfs rm -f pool:/nothing
on b famfs rm -r pool:/v1/
same "$(famfs ls -A pool:/)" ''

# Of two sources with one name, the second must not replace the first.
famfs mkdir pool:/one pool:/two pool:/both
put 1 /one/x
put 2 /two/x
exits 1 'earlier source' famfs mv pool:/one/x pool:/two/x pool:/both
same "$(famfs cat pool:/both/x pool:/two/x)" $'1\n2'

# Of the hosts that make one name at once, exactly one wins.
for round in {1..10}; do
	for host in a b c d; do
		on $host famfs mkdir "pool:/race$round" 2>>"lost$round" &
	done
	wait
	same "$(grep -c 'File exists' "lost$round")" 3
done
# Crossing renames make no loop.
for round in {1..10}; do
	famfs mkdir "pool:/race$round/x" "pool:/race$round/y"
	on a famfs mv -T "pool:/race$round/x" "pool:/race$round/y/x" 2>/dev/null &
	on b famfs mv -T "pool:/race$round/y" "pool:/race$round/x/y" 2>/dev/null &
	wait
	[[ $(famfs ls "pool:/race$round") = [xy] ]]
done
clean

# Raw in a pipe, escaped on a terminal and in errors, and valid in JSON.
name=$'a\e[31m\n\xff'
famfs mkdir pool:/odd "pool:/odd/$name"
same "$(famfs ls pool:/odd)" "$name"
same "$(script -qec 'famfs ls pool:/odd' /dev/null)" 'a\033[31m\n\377'$'\r'
exits 1 'a\\033\[31m\\n\\377' famfs mkdir "pool:/odd/$name"
exits 0 'name=a\\033\[31m\\n\\377$' famfs log pool
famfs ls --json pool:/odd | iconv -f utf-8 -t utf-8 >json
same "$(jq -r '.[0].name_hex' json)" 611b5b33316d0aff
