#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Two hosts append to one file. A reader that follows it finds only bytes that stay where they were.
. "$(dirname "$0")/../cli/lib.sh"
need python3
two_hosts 256M

python3 "$TOP/tests/mount/append.py" "$(rounds "${COUNT:-1500}")" a/log b/log
python3 "$TOP/tests/mount/late_append.py" "$(server_of a)" a/late
python3 "$TOP/tests/mount/stalled_append.py" "$(server_of a)" a/stalled b/stalled
python3 "$TOP/tests/mount/rotated_log.py" "$(rounds 12)" a/rotated b/rotated
clean
