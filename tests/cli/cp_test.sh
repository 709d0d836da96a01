#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# cp in, out and within, placed as GNU cp places things.
. "$(dirname "$0")/lib.sh"
new_pool 256M

awkward_tree tree
famfs cp -r tree pool:/
famfs cp -r -t 1 pool:/tree pool:/second
famfs cp -r -t 7 pool:/second out
same_tree tree out
[ ! -e pwned ]

mkdir -p src/sub gnu/dir
echo one >src/one
echo two >src/sub/two
ln -s one src/link
ln -s src dirlink
mkdir links
ln -s ../dirlink ../src/link links
famfs mkdir -p pool:/ours/dir
# Each line runs with both, with @ standing for the destination's root.
while read -r line; do
	read -ra words <<<"${line//@/gnu}"
	expected=0 found=0
	cp "${words[@]}" 2>/dev/null || expected=$?
	read -ra words <<<"${line//@/pool:/ours}"
	famfs cp "${words[@]}" 2>/dev/null || found=$?
	[ $found = $expected ] || fail "cp $line: exit status $found, and GNU's is $expected"
	rm -rf back
	famfs cp -r pool:/ours back
	diff -r --no-dereference gnu back || fail "cp $line"
done <<'END'
src/one @/new
src/sub/two @/new
src/one @/dir
src/one src/sub/two @/dir/
src/one src/sub/two @/new
src/one @/missing/
src/one @/missing/file
src/one @/new/
src/one/ @/slash
src @/norecursion
src/link @/followed
-r src/link @/kept
-r src @/made
-r src @/made
-r src/ @/made2/
-r src/. @/dir
-r -T src @/made
-r src @/new
-r dirlink @/dirlink
-r dirlink/ @/entered
-r -H dirlink @/operand
-r -L dirlink links @/dir
-T src/one @/dir
src/sub/two @/made/link
-n src/sub/two @/made2/one
missing src/one @/made/sub
@/new @/new
@/new @/dir/../copy
-r @/made @/made2
END
exits 1 'into itself' famfs cp -r pool:/ours pool:/ours/dir
exits 1 'earlier source' famfs cp src/one gnu/dir/one pool:/

# Of sources that merge, the last wins, though the first takes longer.
mkdir -p base/model patch/model
head -c 30M /dev/zero >base/model/config
echo patched >patch/model/config
for sources in {base/.,base/model}\ {patch/.,patch/model}; do
	famfs mkdir pool:/merged
	read -ra words <<<"$sources"
	famfs cp -r -t 4 "${words[@]}" pool:/merged
	famfs cat pool:/merged/model/config | cmp - patch/model/config
	famfs rm -r pool:/merged
done

# A symlink does not replace the file that it leads to, but may replace another.
mkdir farm real
echo precious >real/file
ln -s "$T/real/file" farm/file
famfs cp -r farm src pool:/
exits 1 'symlink to it' famfs cp -r pool:/farm/. real
exits 1 'symlink to it' famfs cp -r pool:/src/link pool:/src/one
exits 1 'symlink to it' famfs mv pool:/src/link pool:/src/one
same "$(cat real/file) $(famfs cat pool:/src/one)" 'precious one'
famfs cp src/one pool:/src/sub
famfs mv pool:/src/link pool:/src/sub/one

# Each file that is skipped is named, and the rest are copied.
ln -s missing src/dangling
ln -s .. src/sub/up
exits 1 'src/dangling: No such file' famfs cp -rL src pool:/skips1
exits 1 'src/sub/up: skipped' famfs cp -rL src pool:/skips2
same "$(famfs cat pool:/skips1/sub/two)" two

# Sources with no size, and a destination that is no file.
seq 500000 | famfs cp /dev/stdin pool:/piped
famfs cp pool:/piped /dev/stdout | cmp - <(seq 500000)
famfs cp /proc/version pool:/
same "$(famfs cat pool:/version)" "$(cat /proc/version)"
same "$(famfs cat pool:/piped | head -n 1)" 1

# A descriptor of a file with no name, as of a long here-document, can be read but not replaced.
echo nameless >removed
exec 3<>removed
rm removed
exits 1 /proc/self/fd/3 famfs cp pool:/version /proc/self/fd/3
[ ! -e 'removed (deleted)' ]
famfs cp /dev/stdin pool:/nameless <&3
same "$(famfs cat pool:/nameless)" nameless
exec 3<&-

# A program does not become setuid to its copier.
chmod 4755 src/one
famfs cp -u 12345 src/one pool:/setuid
same "$(famfs ls --json pool:/setuid | jq -c '.[0] | [.mode, .uid]')" "[$((0755)),12345]"

exits 1 'this is a pool' famfs cp pool:/version pool
famfs cp src/one pool:/pool
exits 1 'this is a pool' famfs cp pool:/pool .
exits 1 'write pool:/version' famfs cat pool:version
exits 1 'write pool:/new' famfs cp src/one pool:new
exits 1 'too long' famfs cp src/one "pool:/$(printf 'x%.0s' {1..256})"
clean
