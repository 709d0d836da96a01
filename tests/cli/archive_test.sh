#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Links, attributes, special files and holes, in cp, ls, getmap, log and cache add.
. "$(dirname "$0")/lib.sh"
. "$TOP/tests/cli/archive_lib.sh"
need_rich_tree
new_pool 64M
fact() { famfs ls -d --json "pool:/$1" | jq -r ".[0] | \"$2\""; }

famfs cp -a -t 4 tree pool:/
on b famfs cp -a pool:/tree pool:/second
famfs cp -a pool:/second out
same_richly tree out
# Again, over what is there, and below a default ACL that must not rub off.
famfs cp -a -T pool:/tree out
famfs cp -a -c tree pool:/
famfs cp -a tree pool:/second/dir
famfs cp -a pool:/second/dir/tree out/dir
same_richly tree out/dir/tree

same "$(fact tree/small '\(.links)') $(fact tree/sparse '\(.space)')" '302 16384'
exits 0 '^prw-r--r-- 2 ' famfs ls -l pool:/tree/pipe
[ "$(id -u)" != 0 ] || exits 0 '^brw------- 1 root root 300, 70000 ' famfs ls -l pool:/tree/device
exits 0 ' 1048576 \(hole\)$' famfs getmap pool:/tree/sparse
famfs rm pool:/tree/small pool:/tree/dir/small pool:/tree/dir/{0..298}
famfs cat pool:/tree/dir/299 | cmp - tree/small
for record in 'alias .* name=' 'hand-over id=' 'xattr .* name=user.note$'; do
	exits 0 " $record" famfs log pool
done

# Without -a, holes and special files are still kept, and links are not.
famfs cp -r tree pool:/plain
same "$(fact plain/large '\(.links)') $(fact plain/hole '\(.space)')" '1 0'
same "$(fact plain/socket '\(.type)')" socket
famfs cp -aL tree pool:/followed
same "$(fact followed/symlink '\(.type) \(.links)')" 'file 304'
famfs scrub pool >/dev/null

# A model hub's snapshot is all symlinks, to files outside it.
mkdir -p hub/blobs hub/snapshots/rev/sub
echo weights >hub/blobs/abc
ln -s ../../blobs/abc hub/snapshots/rev/model
ln -s ../../../blobs/abc hub/snapshots/rev/sub/deep
ln -s ../model hub/snapshots/rev/sub/inside
famfs cache add -T hub/snapshots/rev pool:/model
famfs cache add -T hub/snapshots/rev pool:/model
exits 1 'not a directory' famfs cache add hub/blobs/abc pool:/missing/
famfs cache add hub/blobs pool:/missing/
rm -r hub
same "$(on b famfs cat pool:/model/{model,sub/deep,sub/inside} | xargs)" 'weights weights weights'
same "$(fact model/sub/inside '\(.target)')" ../model
clean
