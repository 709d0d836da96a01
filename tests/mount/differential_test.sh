#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Plain processes and processes under famfs run share files, and find what they find on tmpfs.
. "$(dirname "$0")/../cli/lib.sh"
two_hosts 256M
reference=$(mktemp -d -p /dev/shm)
trap 'status=$?; rm -rf "$reference"; (exit $status) && finish || finish' EXIT
same "$(stat -f -c %T "$reference")" tmpfs

"$BUILD/tests/differential/differential" a "$reference" "${SEED:-1}" "$(rounds "${COUNT:-12000}")"
"$BUILD/tests/differential/differential" b "$reference" "${SEED:-1}" "$(rounds $((${COUNT:-30000} / 5)))" a
diff -r b "$reference"
eventually df_is pinned 0
clean
