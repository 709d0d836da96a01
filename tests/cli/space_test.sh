#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Small files are packed; a full pool refuses clearly, loses nothing, and can be emptied.
. "$(dirname "$0")/lib.sh"

new_pool 256M
empty=$(df_of used)
mkdir small
head -c $((10000 * 4096)) /dev/urandom | split -b 4096 -a 4 - small/
famfs cp -r small pool:/
same "$(df_of files)" 10000
taken=$(($(df_of used) - empty))
echo "10,000 files of 4 KiB take $taken bytes"
[ $taken -lt $((10000 * 4096 * 12 / 10)) ]
famfs cp -r --compare small pool:/
famfs creat -s 64M pool:/large
same "$(famfs getmap --json pool:/large | jq '[.[0].extents[].offset % 2097152] | max')" 0

new_pool 32M
free=$(df_of free)
echo precious >file
famfs cp file pool:/file
head -c 40M /dev/zero >toobig
exits 1 'space|full' famfs cp toobig pool:/file
exits 1 'space|full' famfs creat -s 1T pool:/new
exits 1 'space|full' famfs cp /dev/zero pool:/file
same "$(famfs cat pool:/file)" precious
same "$(famfs ls pool:/)" file

# Every file is either copied or reported.
famfs cp -r small pool:/ 2>errors && fail "40 MB went into 32 MiB"
same $(($(wc -l <errors) + $(famfs ls pool:/small | wc -l))) 10000
on b famfs rm -r pool:/small pool:/file
same "$(df_of pinned)" 0
[ "$(df_of free)" -ge $((free * 9 / 10)) ]
famfs creat -s $((free / 2)) pool:/again
clean
