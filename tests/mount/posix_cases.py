# SPDX-License-Identifier: LGPL-2.1-or-later
"""
posix_cases.py A [B [CASE...]]

Links, special files, attributes, holes and fcntl's locks, as root. A and B are one directory, as
two hosts see it. With A alone every case holds on tmpfs too.
"""
import errno
import fcntl
import mmap
import os
import select
import shutil
import signal
import socket
import stat
import struct
import sys
import traceback
from typing import Any, Callable

from calls import KEEP_SIZE, KIB, MIB, PUNCH, Range, fails, fallocate, get, lock, put, rw

NOBODY = 65534
Case = Callable[[str, str], None]
cases: list[Case] = []


def case(function: Case) -> None:
    cases.append(function)


def child(work: Callable[[], Any], uid: int = 0) -> int:
    pid = os.fork()
    if not pid:
        try:
            if uid:
                os.setgroups([])
                os.setgid(uid)
                os.setuid(uid)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return pid


def join(*pids: int) -> None:
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)


def holder(work: Callable[[], Any]) -> int:
    """A process that has done `work`, and waits to be killed."""
    ready, tell = os.pipe()
    pid = child(lambda: (work(), os.write(tell, b"."), select.select([], [], [], 300)))
    os.close(tell)
    assert os.read(ready, 1)
    os.close(ready)
    return pid


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def in_the_way(fd: int, start: int, length: int) -> Range:
    return lock(fd, fcntl.F_WRLCK, start, length, fcntl.F_OFD_GETLK)


def acl(user: int, mask: int) -> bytes:
    entries = [(1, 6, -1), (2, 6, user), (4, 0, -1), (16, mask, -1), (32, 0, -1)]
    return struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)


@case
def links(a: str, b: str) -> None:
    put(f"{a}/1", b"one")
    os.mkdir(f"{a}/d")
    os.link(f"{b}/1", f"{b}/d/2")
    os.link(f"{a}/d/2", f"{a}/3")
    assert os.stat(f"{b}/3").st_nlink == 3 and os.path.samefile(f"{a}/1", f"{a}/d/2")
    fails(errno.EEXIST, os.link, f"{a}/1", f"{a}/3")
    fails(errno.EPERM, os.link, f"{a}/d", f"{a}/e")
    put(f"{b}/3", b"three")
    os.unlink(f"{b}/1")
    assert get(f"{a}/d/2") == b"three" and os.stat(f"{a}/3").st_nlink == 2
    put(f"{a}/4", b"four")
    os.rename(f"{a}/4", f"{a}/3")
    assert (get(f"{b}/3"), get(f"{b}/d/2")) == (b"four", b"three")
    assert os.stat(f"{b}/d/2").st_nlink == 1


@case
def a_file_with_no_name_appears_whole(a: str, b: str) -> None:
    fd = os.open(a, os.O_TMPFILE | os.O_RDWR, 0o666)
    os.write(fd, b"x" * 5000)
    with mmap.mmap(fd, 5000) as view:
        view[0:1] = b"y"
        assert not os.listdir(b) and os.fstat(fd).st_nlink == 0
        os.link(str(fd), f"{a}/f", src_dir_fd=os.open("/proc/self/fd", os.O_RDONLY))
        assert get(f"{b}/f") == b"y" + b"x" * 4999
    os.write(fd, b"more")
    os.close(fd)
    found = os.stat(f"{b}/f")
    assert (found.st_mode, found.st_nlink, found.st_size) == (0o100644, 1, 5004)
    fd = os.open(a, os.O_TMPFILE | os.O_RDWR)
    os.write(fd, b"late")
    reader = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    os.close(fd)
    os.link(str(reader), f"{a}/g", src_dir_fd=os.open("/proc/self/fd", os.O_RDONLY))
    os.close(reader)
    assert get(f"{a}/g") == get(f"{b}/g") == b"late"


@case
def special_files(a: str, b: str) -> None:
    os.mkfifo(f"{a}/fifo")
    os.mknod(f"{a}/device", stat.S_IFBLK | 0o600, os.makedev(259, 70000))
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{a}/socket")
    listener.listen()
    socket.socket(socket.AF_UNIX).connect(f"{a}/socket")
    assert stat.S_ISSOCK(os.stat(f"{b}/socket").st_mode)
    assert os.stat(f"{b}/device").st_rdev == os.makedev(259, 70000)
    fd = os.open(f"{b}/fifo", os.O_RDWR)
    os.unlink(f"{b}/fifo")
    os.write(fd, b"through")
    assert os.read(fd, 9) == b"through" and os.fstat(fd).st_nlink == 0


@case
def an_atime_reads_back(a: str, b: str) -> None:
    put(f"{a}/f")
    os.utime(f"{a}/f", ns=(1234567891, 7))
    assert (os.stat(f"{b}/f").st_atime_ns, os.stat(f"{b}/f").st_mtime_ns) == (1234567891, 7)


@case
def attributes(a: str, b: str) -> None:
    put(f"{a}/f")
    os.setxattr(f"{a}/f", "user.odd\n", b"\0" * 4096)
    os.setxattr(f"{a}/f", "trusted.t", b"")
    assert os.getxattr(f"{b}/f", "user.odd\n") == b"\0" * 4096
    assert sorted(os.listxattr(f"{b}/f")) == ["trusted.t", "user.odd\n"]
    join(child(lambda: os.listxattr(f"{b}/f") == ["user.odd\n"] or 1 / 0, NOBODY))
    fails(errno.EEXIST, os.setxattr, f"{b}/f", "trusted.t", b"", os.XATTR_CREATE)
    os.removexattr(f"{b}/f", "trusted.t")
    fails(errno.ENODATA, os.setxattr, f"{a}/f", "trusted.t", b"", os.XATTR_REPLACE)


@case
def a_write_takes_privileges_away(a: str, b: str) -> None:
    for flags in os.O_WRONLY, os.O_WRONLY | os.O_APPEND:
        put(f"{a}/f", b"x")
        os.chmod(f"{a}/f", 0o4777)
        os.setxattr(f"{a}/f", "security.capability", struct.pack("5I", 2 << 24, 1, 0, 0, 0))
        join(child(lambda: os.write(os.open(f"{b}/f", flags), b"y"), NOBODY))
        assert os.stat(f"{a}/f").st_mode == 0o100777 and not os.listxattr(f"{a}/f")


@case
def acls(a: str, b: str) -> None:
    os.setxattr(a, "system.posix_acl_default", acl(NOBODY, 6))
    put(f"{b}/f")
    assert os.stat(f"{a}/f").st_mode == 0o100660, "the umask is not for such a directory"
    join(child(lambda: put(f"{a}/f"), NOBODY))
    join(child(lambda: fails(errno.EACCES, get, f"{a}/f"), NOBODY - 1))
    os.chmod(f"{b}/f", 0o640)
    assert os.getxattr(f"{a}/f", "system.posix_acl_access") == acl(NOBODY, 4)
    join(child(lambda: fails(errno.EACCES, put, f"{a}/f"), NOBODY))


@case
def holes(a: str, b: str) -> None:
    fd = rw(f"{a}/f")
    os.pwrite(fd, b"x" * MIB, 1 << 40)
    fallocate(fd, PUNCH, (1 << 40) + 100, 512 * KIB)
    os.close(fd)
    fd = rw(f"{b}/f")
    assert os.fstat(fd).st_blocks * 512 == 516 * KIB
    assert os.lseek(fd, 0, os.SEEK_DATA) == 1 << 40
    assert os.lseek(fd, 1 << 40, os.SEEK_HOLE) == (1 << 40) + 4 * KIB
    assert os.pread(fd, MIB, (1 << 40) - 1) == (b"\0" + b"x" * 100 + bytes(512 * KIB)).ljust(MIB, b"x")
    fails(errno.ENXIO, os.lseek, fd, (1 << 40) + MIB, os.SEEK_DATA)
    with mmap.mmap(fd, 8 * MIB) as view:
        view[5 * MIB] = 1
        assert os.lseek(fd, 5 * MIB, os.SEEK_DATA) == 5 * MIB
    os.close(fd)
    assert os.pread(rw(f"{a}/f"), 3, 5 * MIB - 1) == b"\0\1\0"


@case
def room_lasts(a: str, b: str) -> None:
    fd = rw(f"{a}/f")
    fallocate(fd, KEEP_SIZE, 0, MIB)
    os.close(fd)
    assert (os.stat(f"{b}/f").st_size, os.stat(f"{b}/f").st_blocks) == (0, MIB // 512)


@case
def both_append_to_a_log(a: str, b: str) -> None:
    fds = [os.open(f"{at}/log", os.O_WRONLY | os.O_APPEND | os.O_CREAT) for at in (a, b)]
    for line in range(20):
        os.write(fds[line % 2], b"%d\n" % line)
    os.close(fds[0])
    os.close(fds[1])
    assert get(f"{a}/log") == b"".join(b"%d\n" % line for line in range(20))


@case
def ranges_split_and_end_with_their_holder(a: str, b: str) -> None:
    def take() -> None:
        fd = rw(f"{a}/f")
        lock(fd, fcntl.F_WRLCK, 10, 90)
        lock(fd, fcntl.F_UNLCK, 20, 10)
        lock(fd, fcntl.F_RDLCK, 50, 0)

    pid, fd = holder(take), rw(f"{b}/f")
    assert in_the_way(fd, 0, 30) == (fcntl.F_WRLCK, 10, 10) and not in_the_way(fd, 20, 10)
    assert in_the_way(fd, 1 << 60, 1) == (fcntl.F_RDLCK, 50, 0)
    lock(fd, fcntl.F_RDLCK, 50, 10)
    fails(errno.EAGAIN, lock, fd, fcntl.F_RDLCK, 49, 1)
    kill(pid)
    lock(fd, fcntl.F_WRLCK)


@case
def any_close_ends_a_classic_lock_and_only_the_last_an_open_files(a: str, b: str) -> None:
    fd, other = rw(f"{a}/f"), rw(f"{b}/f")
    lock(fd, fcntl.F_WRLCK, 0, 1)
    lock(fd, fcntl.F_WRLCK, 1, 1, fcntl.F_OFD_SETLK)
    copy = os.dup(fd)
    assert in_the_way(other, 0, 1)
    get(f"{a}/f")
    assert not in_the_way(other, 0, 1)
    os.close(fd)
    assert in_the_way(other, 1, 1)
    os.close(copy)
    lock(other, fcntl.F_WRLCK, command=fcntl.F_SETLKW)


@case
def a_signal_ends_a_wait(a: str, b: str) -> None:
    def ring(*_: Any) -> None:
        raise OSError(errno.ETIME, "")

    pid = holder(lambda: lock(rw(f"{a}/f"), fcntl.F_WRLCK))
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    fails(errno.ETIME, lambda: lock(rw(f"{b}/f"), fcntl.F_WRLCK, command=fcntl.F_SETLKW))
    kill(pid)


@case
def a_deadlock_on_one_host_is_found(a: str, _: str) -> None:
    (first, told), (second, tell) = os.pipe(), os.pipe()

    def cross(own: int, say: int, hear: int) -> None:
        fd = rw(f"{a}/f")
        lock(fd, fcntl.F_WRLCK, own, 1)
        os.write(say, b".")
        os.read(hear, 1)
        try:
            lock(fd, fcntl.F_WRLCK, 1 - own, 1, fcntl.F_SETLKW)
        except OSError as error:
            os._exit(error.errno or 1)

    pids = child(lambda: cross(0, told, second)), child(lambda: cross(1, tell, first))
    assert sorted(os.waitpid(pid, 0)[1] >> 8 for pid in pids) == [0, errno.EDEADLK]


@case
def a_lock_carries_size_and_mappings(a: str, b: str) -> None:
    def count(at: str) -> None:
        fd = rw(f"{at}/f")
        view = mmap.mmap(fd, 8)
        for _ in range(50):
            lock(fd, fcntl.F_WRLCK, 0, 8, fcntl.F_SETLKW)
            (value,) = struct.unpack("q", view)
            assert os.fstat(fd).st_size == 8 + value
            view[:] = struct.pack("q", value + 1)
            os.pwrite(fd, b"x", 8 + value)
            lock(fd, fcntl.F_UNLCK, 0, 8)

    put(f"{a}/f", bytes(8))
    join(*[child(lambda: count(at)) for at in (a, b, a)])
    assert get(f"{b}/f") == struct.pack("q", 150) + b"x" * 150


@case
def a_lock_that_ends_by_death_carries_other_files(a: str, b: str) -> None:
    def write() -> None:
        lock(rw(f"{a}/db"), fcntl.F_WRLCK)
        os.write(rw(f"{a}/journal"), b"undo")

    pid = holder(write)
    waiter = child(lambda: (lock(rw(f"{b}/db"), fcntl.F_WRLCK, command=fcntl.F_SETLKW),
                            get(f"{b}/journal") == b"undo" or 1 / 0))
    kill(pid)
    join(waiter)


def main(a: str, b: str = "", *names: str) -> None:
    os.umask(0o022)
    for function in cases:
        name = function.__name__
        if names and name not in names:
            continue
        print(name, flush=True)
        os.mkdir(f"{a}/{name}")
        join(child(lambda: function(f"{a}/{name}", f"{b or a}/{name}")))
        shutil.rmtree(f"{a}/{name}")


main(*sys.argv[1:])
