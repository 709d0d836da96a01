#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Every way of making a name in a setgid directory gives what the kernel gives outside famfs.
. "$(dirname "$0")/../cli/lib.sh"
need_root 'to make files of other groups'
need_fuse
new_pool 64M
mount_as a -o allow_other

mkdir -p src/sub/deeper
echo small >src/sub/small
head -c 2M /dev/zero >src/sub/large
ln -s small src/sub/link
groups_in() { (cd "$1" && find . -printf '%p %m %G\n' | sort); }
team() { install -d -m 2777 -g 777 "$1"; }

team kernel
cp -r src kernel
mkdir -p kernel/made/below
touch kernel/made/file
groups_in kernel >expected

for way in gnu library server; do team a/$way; done
team out
cp -r src a/gnu
mkdir -p a/gnu/made/below
touch a/gnu/made/file
famfs cp -r src a/library
famfs mkdir -p a/library/made/below
famfs creat -s 0 a/library/made/file
# This user is not in the group.
as_nobody famfs cp -r src a/server
as_nobody famfs mkdir -p a/server/made/below
as_nobody famfs creat -s 0 a/server/made/file
famfs cp -r src a/plain
famfs cp -r a/plain out/src
famfs cp -r a/library/made out
for made in a/gnu a/library a/server out; do groups_in $made | diff expected -; done

# A program does not come to run as the directory's group.
install -m 2755 /dev/null program
famfs cp program a/library
famfs cp program a
same "$(stat -c '%a %g' a/library/program a/program | xargs)" '755 777 2755 0'

# A source's own bit is kept and not handed on, and -p keeps all as it was.
chmod g+s src
famfs cp -r src a/own
famfs cp -rp src a/library/kept
for made in a/own a/library/kept; do diff <(groups_in src) <(groups_in $made); done
