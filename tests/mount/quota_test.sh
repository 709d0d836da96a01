#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Quotas and eviction as plain programs meet them, on two hosts.
. "$(dirname "$0")/../cli/lib.sh"
two_hosts 128M

quota_of() { # KEY PATH
	famfs quota --json "$2" | jq -r ".[-1].$1"
}

head -c 1M /dev/urandom >value
mkdir a/strict a/store
famfs quota set 2M a/strict/
famfs quota set --evict 8MiB pool:/store
exits 0 '8.0 MiB .* evict +/store' famfs quota pool
same "$(famfs quota --json b | jq -c 'map(.path)')" '["/store","/strict"]'
exits 2 'give a unit' famfs quota set 10 a/strict
exits 2 'lots' famfs quota set lots a/strict
exits 1 'not in a famfs mount' famfs quota set 1M .

cp value b/strict/1
same "$(df -k --output=size,used,avail a/strict | tail -n1 | xargs)" '2048 1024 1024'
cp value a/strict/2
exits 1 'quota exceeded' cp value b/strict/3
exits 1 'quota exceeded' famfs run -- cp value b/strict/3
exits 1 '/strict may hold 2097152 bytes' famfs cp value pool:/strict/3
exits 1 'not a directory' famfs quota set 1M a/strict/1
famfs quota clear b/strict
cp value b/strict/3

# Each host writes ten times the quota. One is stopped for half of that.
cp value a/store/hot
cp value a/store/kept
cp value a/store/open
famfs keep b/store/kept
exec 3<b/store/open
for i in {1..80}; do cp value "a/store/a$i"; done &
for i in {1..80}; do cp value "b/store/b$i"; done
wait $!
cmp value a/store/open
exec 3<&-
cp value a/store/hot
for i in {1..20}; do
	cmp value b/store/hot
	famfs run -- cp value "a/store/c$i"
done
[ ! -e a/store/open ]
kill -STOP "$(server_of b)"
for i in {1..20}; do cp value "a/store/d$i"; done
kill -CONT "$(server_of b)"
same "$(cd b/store && echo *)" 'd14 d15 d16 d17 d18 d19 d20 kept'
same "$(quota_of used a/store)" $((8 << 20))

# Its batches are larger than the quota.
mkdir many
for i in {1..40}; do ln value "many/$i"; done
famfs keep --clear a/store/kept
famfs cp -r many a/store
[ ! -e b/store/kept ]
same "$(find b/store -type f | wc -l)" 8

if [ "$(id -u)" = 0 ]; then
	chmod 600 pool
	same "$(as_nobody famfs quota --json a/store/many | jq '.[0].limit')" $((8 << 20))
	exits 1 'access to the pool' as_nobody famfs quota clear a/store
	exits 1 'owner' as_nobody famfs keep a/store
fi

# The cache drops what was read longest ago, for the pool and for a quota.
rm -r a/store a/strict
mkdir origin a/small
truncate -s 36M origin/{1..5}
for i in 1 2 3; do famfs cache add "$T/origin/$i" a; done
cat b/1 >/dev/null
famfs keep a/2
famfs cache status a >/dev/null
famfs cache add "$T/origin/4" a
same "$(famfs cache status --json a | jq -c '[.files | sort_by(.path)[].present > 0]')" \
	'[true,true,false,true]'
famfs quota set 6M a/small
famfs cache add --lazy "$T/origin/5" a/small
cmp origin/5 b/small/5
[ "$(quota_of used a/small)" -le $((6 << 20)) ]
clean
