#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The Python package's own tests, tests/python/*_test.py. `-k WORD` chooses some.
. "$(dirname "$0")/../cli/lib.sh"
export PYTHONPATH=$BUILD/site:$TOP/tests/python
PYTHON=${PYTHON:-/usr/bin/python3}
"$PYTHON" -c 'import fsspec, numpy' || skip 'needs fsspec and numpy; run scripts/deps'

# Python never frees all that it has, so a test counts references instead of looking for leaks.
sanitizer=$(ldd "$BUILD/site/famfs/_native.abi3.so" | awk '/libasan/ { print $3 }')
[ -z "$sanitizer" ] || ASAN_OPTIONS+=:detect_leaks=0:quarantine_size_mb=32
python() {
	env ${sanitizer:+"LD_PRELOAD=$sanitizer" PYTHONMALLOC=malloc} "$PYTHON" -X faulthandler "$@"
}
python -m unittest discover -s "$TOP/tests/python" -p '*_test.py' "$@"

# The example's second host computes only what the first has not, and gets the same sum.
kv_cache() { # HOST PROMPT
	on "$1" python "$TOP/examples/kv_cache.py" pool "$2"
}
new_pool 64M
prompt=$(printf 'sixteen letters.%.0s' 1 2)
kv_cache one "$prompt" | grep -q '^0 shared, 2 computed'
second=$(kv_cache two "${prompt}and sixteen more")
same "${second%%, sum*}" '2 shared, 1 computed'
same "$(kv_cache one "${prompt}and sixteen more")" "3 shared, 0 computed, sum ${second##* }"
