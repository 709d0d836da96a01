#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# `make install` into an empty prefix gives a famfs that works with its sources gone.
. "$(dirname "$0")/../cli/lib.sh"
need scdoc pkg-config systemd-analyze
need_fuse

build() {
	env -u B -u MAKEFLAGS make -s -C source -j"$(nproc)" CFLAGS=-O0 "$@" >/dev/null
}

mkdir source
cp -r "$TOP"/{Makefile,README.md,cli,docs,kmod,packaging,user} source/
build install install-dkms DESTDIR="$T/staged"
[[ -x staged/usr/local/bin/famfs && -x staged/usr/sbin/mount.famfs ]]
grep -qx 'prefix=/usr/local' staged/usr/local/lib/pkgconfig/famfs.pc
[[ -x staged/usr/sbin/mount.fuse.famfs && -s staged/usr/local/share/famfs/famfs.rules.yml ]]
grep -q '^hacluster .* /usr/local/lib/famfs/pacemaker-alert evict' staged/usr/local/share/famfs/sudoers
build uninstall DESTDIR="$T/staged"
same "$(find staged ! -type d)" ''
build install PREFIX=../prefix
rm -r source

PATH=$T/prefix/bin:$T/prefix/sbin:${PATH#"$BUILD":}
mkfs -t famfs -s 64M pool
fsck -t famfs "$T/pool"
mkdir a
mount.famfs pool "$T/a" -n -o rw,fuse
mount_as b
famfs cp -r "$TOP/docs" a
diff -r "$TOP/docs" b/docs
exits 0 'straight from the pool' famfs run -v -- head -n 1 b/docs/manual.md
[[ -s prefix/share/man/man1/famfs.1 && -s prefix/share/man/man8/mount.famfs.8 ]]

# The scripts find the famfs that was installed with them.
units=prefix/lib/systemd/system
same "$(systemd-analyze verify --man=no $units/famfs-metrics.{service,timer} 2>&1 | grep famfs-m || true)" ''
grep -q "^ExecStart=\"$T/prefix/lib/famfs/write-metrics\"" $units/famfs-metrics.service
PATH=/usr/bin:/bin prefix/lib/famfs/write-metrics famfs.prom a
grep -q '^famfs_mount_up{.*} 1$' famfs.prom
PATH=/usr/bin:/bin exits 1 'heartbeat' prefix/lib/famfs/pacemaker-alert evict b

cat >program.c <<'END'
#include <famfs.h>

int main(void)
{
	struct famfs *fs;
	const int failed = famfs_open("pool", NULL, &fs) || famfs_mkdir(fs, FAMFS_ROOT, "made", NULL, NULL);

	if (!failed)
		famfs_close(fs);
	return failed;
}
END
read -ra flags < <(PKG_CONFIG_PATH=prefix/lib/pkgconfig pkg-config --cflags --libs famfs)
cc -o program program.c "${flags[@]}" -Wl,-rpath,"$T/prefix/lib"
./program
[ -d b/made ]

# shellcheck source=../../packaging/completion.bash
. prefix/share/bash-completion/completions/famfs
completes() { # WORD...: prints the choices for the last
	COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
	_famfs famfs
	echo "${COMPREPLY[*]}"
}
same "$(completes famfs log)" 'log logplay'
same "$(completes famfs mv --ex)" --exchange
same "$(completes famfs status --pr)" --prometheus
