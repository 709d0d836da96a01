# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A seeded mix of file operations gives the same results as on tmpfs, on both hosts at once.
. tests/vm/lib.sh

fresh_pool
mkdir "/mnt/$HOST" /dev/shm/reference
random_ops "/mnt/$HOST" /dev/shm/reference $((HOST + 1)) "$(by_level 4000 100000)"
rm -r /dev/shm/reference
leave_pool
