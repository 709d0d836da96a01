# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A tree with all that `cp -a` keeps, and a description of one.

rich_tree() {
	python3 - "$1" <<'END'
import os, socket, stat, struct, sys

os.makedirs(sys.argv[1] + "/dir")
os.chdir(sys.argv[1])
acl = struct.pack("<I" + "HHi" * 5, 2, 1, 7, -1, 2, 5, 1234, 4, 0, -1, 16, 5, -1, 32, 0, -1)
for name, size in ("small", 10), ("large", 1 << 21), ("dir/plain", 1):
    with open(name, "wb") as f:
        f.write(os.urandom(size))
for name, size, places in ("sparse", 1 << 27, (1 << 20, 5 << 20)), ("hole", 1 << 19, ()):
    with open(name, "wb") as f:
        f.truncate(size)
        for at in places:
            os.pwrite(f.fileno(), os.urandom(8192), at)
os.mkfifo("pipe")
socket.socket(socket.AF_UNIX).bind("socket")
os.symlink("small", "symlink")
for name in "small", "large", "pipe", "symlink":
    os.link(name, "dir/" + name, follow_symlinks=False)
for i in range(300):
    os.link("small", f"dir/{i}")
for name in "small", "large", "dir":
    os.setxattr(name, "user.note", b"a\0b")
    os.setxattr(name, "system.posix_acl_access", acl)
os.setxattr("dir", "system.posix_acl_default", acl)
os.chmod("small", 0o440)
if not os.geteuid():
    os.mknod("device", stat.S_IFBLK | 0o600, os.makedev(300, 70000))
    os.chown("large", 12, 34)
    os.setxattr("large", "security.capability", struct.pack("<5I", 2 << 24, 1 << 13, 0, 0, 0))
# No read moves an atime that lies in the future.
for name in os.listdir():
    os.utime(name, ns=(4 * 10**18 + 1, 10**18 + 2), follow_symlinks=False)
END
}

describe_richly() {
	python3 - "$1" <<'END'
import os, stat, sys, zlib

os.chdir(sys.argv[1])
first = {}
for path in sorted(os.listdir() + ["dir/" + name for name in os.listdir("dir")]):
    st = os.lstat(path)
    print(path, oct(st.st_mode), st.st_uid, st.st_gid, st.st_rdev, st.st_mtime_ns,
          first.setdefault(st.st_ino, path), path == "dir/plain" or st.st_atime_ns,
          [(name, os.getxattr(path, name, follow_symlinks=False))
           for name in sorted(os.listxattr(path, follow_symlinks=False))])
    if stat.S_ISREG(st.st_mode):
        with open(path, "rb") as f:
            print(st.st_size, st.st_blocks < 512, zlib.crc32(f.read(6 << 20)))
END
}

same_richly() {
	diff <(describe_richly "$1") <(describe_richly "$2")
}

need_rich_tree() {
	need python3
	rich_tree tree || skip "needs extended attributes and ACLs in $T"
}
