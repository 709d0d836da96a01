#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A pool written on one architecture opens on the other, and both write it at once.
. "$(dirname "$0")/../cli/lib.sh"
need qemu-aarch64

native() { on native famfs "$@"; }
arm() { on arm qemu-aarch64 "$BUILD/arm64/famfs" "$@"; }

awkward_tree tree
for order in 'native arm' 'arm native'; do
	read -r first second <<<"$order"
	$first mkfs -q -f -s 64M pool
	$first cp -r tree pool:/
	$first creat -r -S 42 -s 9M -N 2 -B 2 pool:/seeded
	$second cp -r pool:/tree "out-$first"
	same_tree tree "out-$first"
	$second verify -q -S 42 -f pool:/seeded
	exits 0 ' 0 damaged' "$second" scrub pool
	$second rm -r pool:/tree
	$second pcq -C -b 64 -n 16 pool:/queue
	$first pcq -c -S 1 -N 5000 pool:/queue &
	$second pcq -p -S 1 -N 5000 pool:/queue
	wait $!
	$first fsck pool
	$second fsck pool
done
