#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# spin goes through every state of the commit's model, and finds fault with it once a step is out.
. "$(dirname "$0")/../cli/lib.sh"
need spin cc

search() { # HOSTS TRIES OTHER_TRIES [OPTION]
	spin -DN="$1" -DTRIES="$2" -DOTHER_TRIES="$3" "${@:4}" -a "$TOP/tests/model/commit.pml" >/dev/null
	cc -w -O2 -DSAFETY -DCOLLAPSE -DMEMLIM=6000 -o pan pan.c
	./pan -m100000 -w26
}

holds() {
	search "$@" >report
	grep -q 'errors: 0' report || fail "$*: $(head -n 3 report)"
	! grep -q 'Search not completed\|too small' report || fail "$*: the search was cut short"
	echo "$1 hosts, $2 tries for the first and $3 for each other:$(grep 'states, stored' report)"
}

holds 2 3 3
holds 3 2 1
for step in NO_ADOPTION NO_SECOND_LOOK ONE_STAGE NO_REACH NO_SEAL NO_STEADY_LOOK; do
	exits 0 'assertion violated' search 2 3 3 -D$step
done
exits 0 'assertion violated' search 3 3 1 -DNO_LAST_SEAL
