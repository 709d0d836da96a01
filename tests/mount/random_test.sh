#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A seeded mix of operations gives what tmpfs gives: through the kernel, and under famfs run.
. "$(dirname "$0")/../cli/lib.sh"
two_hosts 1G
reference=$(mktemp -d -p /dev/shm)
trap 'status=$?; rm -rf "$reference"; (exit $status) && finish || finish' EXIT
same "$(stat -f -c %T "$reference")" tmpfs

for way in 'env' 'famfs run --'; do
	read -ra words <<<"$way"
	mkdir a/tree "$reference/tree"
	"${words[@]}" "$BUILD/tests/mount/random_ops" a/tree "$reference/tree" "${SEED:-1}" "$(rounds 40000)"
	famfs logplay b
	diff -r --no-dereference b/tree "$reference/tree"
	clean
	rm -r b/tree "$reference/tree"
	famfs logplay a
done
eventually df_is pinned 0
