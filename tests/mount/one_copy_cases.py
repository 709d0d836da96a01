# SPDX-License-Identifier: LGPL-2.1-or-later
"""The cases of one_copy_test.sh: each way in which the direct path could be told from the kernel's."""
import ctypes
import errno
import fcntl
import itertools
import mmap
import os
import platform
import resource
import signal
import subprocess
import sys
import threading
import time
import unittest
from collections.abc import Callable

from run_support import MIB, PLAIN, eventually, libc, new_file, plain

PAGE = mmap.PAGESIZE
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
MAY_MOVE = 1
MAP_FIXED = 0x10
SYS_CLOSE, SYS_CLONE = {"x86_64": (3, 56), "aarch64": (57, 220)}[platform.machine()]
libc.mremap.restype = ctypes.c_void_p
libc.mremap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
# The C library's own functions, which no preloaded library hears of.
unseen_libc = ctypes.CDLL("libc.so.6")


def unseen_pread(fd: int, length: int) -> bytes:
    found = ctypes.create_string_buffer(length)
    assert unseen_libc.pread(fd, found, length, ctypes.c_long(0)) == length
    return found.raw


def pool_mappings() -> list[range]:
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if line.endswith("/pool\n")]
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def is_direct(address: int) -> bool:
    return any(address in span for span in pool_mappings())


def map_file(fd: int, length: int, protection: int = READ_WRITE, flags: int = mmap.MAP_SHARED) -> int:
    address: int = libc.mmap(None, length, protection, flags, fd, 0)
    assert address != ctypes.c_void_p(-1).value, os.strerror(ctypes.get_errno())
    return address


def store(address: int, data: bytes) -> None:
    ctypes.memmove(address, data, len(data))


def unmap(address: int, length: int) -> None:
    assert not libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(length))


def in_child(work: Callable[[], object]) -> int:
    """Gives its exit status, or its signal negated."""
    child = os.fork()
    if not child:
        status = 1
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


class Mappings(unittest.TestCase):
    def test_two_mappings_of_one_file_are_one_memory(self) -> None:
        fd = new_file("two", b"." * PAGE)
        exact = map_file(fd, PAGE)
        self.assertTrue(is_direct(exact))
        store(exact, b"P")
        roomy = map_file(fd, MIB)
        store(roomy + 1, b"Q")
        store(exact + 2, b"R")
        self.assertEqual([ctypes.string_at(at, 4) for at in (exact, roomy)], [b"PQR."] * 2)
        os.fsync(fd)
        self.assertEqual(plain("famfs", "cat", "pool:/two")[:4], b"PQR.")

    def test_a_plain_program_shares_a_mapping_that_began_direct(self) -> None:
        address = map_file(new_file("mixed", b"." * PAGE), PAGE)
        self.assertTrue(is_direct(address))
        store(address, b"a")
        plain(sys.executable, "-c", """if 1:
            import mmap, os
            view = mmap.mmap(os.open("a/mixed", os.O_RDWR), 0)
            view[1] = view[0] + 1""")
        store(address + 2, b"c")
        self.assertEqual(ctypes.string_at(address, 4), b"abc.")
        self.assertEqual(plain("head", "-c4", "a/mixed"), b"abc.")

    def test_weights_stay_direct_beside_plain_readers(self) -> None:
        os.close(new_file("weights", b"w" * 4 * MIB))
        address = map_file(os.open("a/weights", os.O_RDONLY), 4 * MIB, mmap.PROT_READ)
        plain("cksum", "a/weights")
        self.assertTrue(is_direct(address))

    def test_stores_past_the_end_never_become_contents(self) -> None:
        ways: list[Callable[[int], object]] = [
            lambda fd: os.ftruncate(fd, 2 * PAGE),
            lambda fd: os.pwrite(fd, b"z", 2 * PAGE),
            lambda fd: os.posix_fallocate(fd, 0, 2 * PAGE),
        ]
        for number, grow in enumerate(ways):
            fd = new_file(f"tail{number}", b"")
            os.write(fd, b"0123456789")  # so the file has room, which was zeroed once
            address = map_file(fd, PAGE)
            self.assertTrue(is_direct(address))
            store(address + 10, b"X" * (PAGE - 10))
            unmap(address, PAGE)
            grow(fd)
            self.assertTrue(os.pread(fd, PAGE, 0) == b"0123456789".ljust(PAGE, b"\0"), number)

    def test_a_mapping_faults_past_a_truncation(self) -> None:
        fd = new_file("cut", b"c" * 2 * PAGE)
        address = map_file(fd, 2 * PAGE)
        self.assertTrue(is_direct(address))
        plain("truncate", "-s", str(PAGE), "a/cut")
        self.assertEqual(ctypes.string_at(address, 1), b"c")
        self.assertEqual(in_child(lambda: ctypes.string_at(address + PAGE, 2)), -signal.SIGBUS)

    def test_truncated_space_returns_while_the_file_is_open(self) -> None:
        fd = new_file("reused", b"")
        for turn in range(100):  # three times the pool
            os.ftruncate(fd, 4 * MIB)
            if turn % 2:
                os.pread(fd, 1, 0)
            else:
                with mmap.mmap(fd, 0) as view:
                    view[0] = 1
            os.ftruncate(fd, 0)

    def test_mremap_keeps_protection_and_private_pages_after_close(self) -> None:
        for flags, stored in (mmap.MAP_SHARED, b"ab"), (mmap.MAP_PRIVATE, b".."):
            fd = new_file(f"remap{flags}", b"." * MIB)
            address = map_file(fd, PAGE, mmap.PROT_READ, flags)
            self.assertTrue(is_direct(address))
            self.assertEqual(libc.mprotect(ctypes.c_void_p(address), PAGE, READ_WRITE), 0)
            os.close(fd)
            store(address, b"a")
            address = libc.mremap(address, PAGE, MIB, MAY_MOVE)
            store(address + 1, b"b")
            self.assertEqual(ctypes.string_at(address, MIB), b"ab".ljust(MIB, b"."))
            self.assertEqual(plain("head", "-c2", f"a/remap{flags}"), stored)

    def test_mremap_grows_into_the_file_and_not_into_the_pool(self) -> None:
        fd = new_file("short", b"s" * PAGE)
        os.close(new_file("neighbour", b"n" * PAGE))
        address = map_file(fd, PAGE)
        os.ftruncate(fd, 4 * MIB)
        store(map_file(fd, 4 * MIB) + PAGE, b"t" * (4 * MIB - PAGE))
        self.assertTrue(is_direct(address))
        address = libc.mremap(address, PAGE, 4 * MIB, MAY_MOVE)
        self.assertTrue(ctypes.string_at(address, 4 * MIB) == os.pread(fd, 4 * MIB, 0))

    def test_the_number_of_direct_mappings_is_bounded(self) -> None:
        os.close(new_file("many", b"m" * PAGE))
        fd = os.open("a/many", os.O_RDONLY)
        before = len(pool_mappings())
        addresses = [map_file(fd, PAGE, mmap.PROT_READ) for _ in range(6000)]
        self.assertIn(len(pool_mappings()) - before, range(4000, 4100))
        for address in addresses:
            self.assertEqual(ctypes.string_at(address, 1), b"m")
            unmap(address, PAGE)
        self.assertTrue(is_direct(map_file(fd, PAGE, mmap.PROT_READ)))

    def test_a_lock_refreshes_a_mapping_of_a_file_that_has_moved(self) -> None:
        def extents() -> bytes:
            return plain("famfs", "getmap", "pool:/moved")

        writers = [os.open(f"b/{name}", os.O_RDWR | os.O_CREAT) for name in ("moved", "between")]
        for fd in writers * 64:
            os.write(fd, b"o" * 65536)
        os.fsync(writers[0])
        plain("famfs", "logplay", "a")
        reader, before = os.open("a/moved", os.O_RDONLY), extents()
        address = map_file(reader, 4 * MIB, mmap.PROT_READ)
        self.assertTrue(is_direct(address))
        for fd in writers:
            os.close(fd)
        eventually(lambda: extents() != before)
        plain("flock", "b/moved", "sh", "-c", "printf NEW 1<>b/moved")
        fcntl.flock(reader, fcntl.LOCK_SH)
        self.assertEqual(ctypes.string_at(address, 4), b"NEWo")

    def test_a_lock_refreshes_the_mappings_of_other_files(self) -> None:
        lock = new_file("guard", b"")
        for _ in range(60):
            os.close(new_file("guarded", b"o" * PAGE))
            reader = os.open("a/guarded", os.O_RDONLY)
            address = map_file(reader, PAGE, mmap.PROT_READ)
            with open("b/guarded", "wb") as file:
                file.write(b"n" * PAGE)
            fcntl.flock(lock, fcntl.LOCK_SH)
            self.assertEqual(ctypes.string_at(address, 1), b"n")
            fcntl.flock(lock, fcntl.LOCK_UN)
            unmap(address, PAGE)
            os.close(reader)

    def test_a_sparse_mapping_evicts_nothing(self) -> None:
        os.mkdir("a/tree")
        plain("famfs", "quota", "set", "--evict", "4M", "a/tree")
        os.close(new_file("tree/value", b"v" * MIB))
        fd = new_file("tree/sparse", b"")
        os.ftruncate(fd, 4 * MIB)
        store(map_file(fd, PAGE), b"s")
        self.assertEqual(sorted(os.listdir("a/tree")), ["sparse", "value"])

    def test_a_free_address_is_given(self) -> None:
        fd = new_file("hinted", b"." * 4 * MIB)
        hint = libc.mmap(None, 16 * MIB, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        unmap(hint, 16 * MIB)
        for address in hint + PAGE, hint + 6 * MIB:
            self.assertEqual(libc.mmap(address, 4 * MIB, READ_WRITE, mmap.MAP_SHARED, fd, 0), address)
            self.assertTrue(is_direct(address))

    def test_a_mapping_is_replaced_in_one_step(self) -> None:
        def replace_under_a_reader() -> None:
            address = map_file(fd, PAGE)
            threading.Thread(target=lambda: [libc.memchr(ctypes.c_void_p(address), 0, PAGE)
                                             for _ in itertools.count()], daemon=True).start()
            for _ in range(2000):
                libc.mmap(address, PAGE, READ_WRITE, mmap.MAP_SHARED | MAP_FIXED, fd, 0)
            assert is_direct(address)

        fd = new_file("replaced", b"." * PAGE)
        self.assertEqual(in_child(replace_under_a_reader), 0)

    def test_a_child_that_cannot_reach_the_pool_loses_no_store(self) -> None:
        def store_and_read(address: int) -> None:
            for byte in b"1", b"2":
                store(address, byte)
                assert unseen_pread(fd, 1) == byte

        def jail() -> None:
            address = map_file(fd, PAGE)
            assert is_direct(address)
            os.chroot("jail")
            assert not in_child(lambda: store_and_read(address))

        fd = new_file("jailed", b"." * PAGE)
        os.mkdir("jail")
        self.assertEqual(in_child(jail), 0)

    def test_a_disk_reads_into_the_kernels_pages_alone(self) -> None:
        os.close(new_file("disk", b"d" * PAGE))
        address = map_file(new_file("loaded", b"." * PAGE), PAGE)
        for flags in 0, os.O_DIRECT:
            self.assertEqual(libc.read(os.open("a/disk", flags), ctypes.c_void_p(address), PAGE), PAGE)
            self.assertEqual(is_direct(address), not flags)
        self.assertEqual(plain("head", "-c1", "a/loaded"), b"d")

    def test_a_stopped_holder_makes_a_reader_wait_for_its_stores(self) -> None:
        fd = new_file("stopped", b"." * PAGE)
        holder = os.fork()
        if not holder:
            store(map_file(fd, PAGE), b"s")
            os.kill(os.getpid(), signal.SIGSTOP)
            signal.pause()
        os.waitpid(holder, os.WUNTRACED)
        reader = subprocess.Popen(["head", "-c2", "a/stopped"], env=PLAIN, stdout=subprocess.PIPE)
        self.assertRaises(subprocess.TimeoutExpired, reader.wait, 0.3)
        os.kill(holder, signal.SIGCONT)
        self.assertEqual(reader.communicate()[0], b"s.")
        os.kill(holder, signal.SIGKILL)
        os.waitpid(holder, 0)

    def test_a_holder_that_is_killed_during_a_recall_holds_up_nobody(self) -> None:
        fd, cpu = new_file("killed", b"." * PAGE), min(os.sched_getaffinity(0))
        holder = os.fork()
        if not holder:
            store(map_file(fd, PAGE), b"k")
            # So that the main thread ends last: its close then comes before the end of the lease.
            for thread in os.listdir("/proc/self/task"):
                os.sched_setaffinity(int(thread), [cpu])
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            os.kill(os.getpid(), signal.SIGSTOP)
        os.waitpid(holder, os.WUNTRACED)
        # Not by a read, which the kernel would try again.
        cutter = subprocess.Popen(["truncate", "-s2", "a/killed"], env=PLAIN)
        self.assertRaises(subprocess.TimeoutExpired, cutter.wait, 0.3)
        os.kill(holder, signal.SIGKILL)
        self.assertEqual(cutter.wait(), 0)
        os.waitpid(holder, 0)
        self.assertEqual(plain("cat", "a/killed"), b"k.")

    def test_a_child_that_no_fork_handler_hears_of_has_the_kernels_mapping(self) -> None:
        address = map_file(new_file("cloned", b"." * PAGE), PAGE)
        self.assertTrue(is_direct(address))
        child = ctypes.PyDLL(None).syscall(SYS_CLONE, int(signal.SIGCHLD), None, None, None, None)
        if not child:
            os._exit(is_direct(address))
        self.assertEqual(os.waitpid(child, 0)[1], 0)


class Descriptors(unittest.TestCase):
    def test_each_write_moves_the_mtime(self) -> None:
        fd = new_file("timed", bytes(PAGE))
        os.pwrite(fd, b"1", 0)
        for close in False, True:
            time.sleep(0.1)
            before = time.time_ns()
            os.pwrite(fd, b"2", 0)
            if close:
                os.close(fd)
            self.assertGreater(os.stat("a/timed").st_mtime_ns, before - 20_000_000)

    def test_a_number_that_was_closed_unseen_means_the_new_file(self) -> None:
        def reuse(flags: int) -> None:
            os.close(new_file("old", b"old"))
            fd = os.open("a/old", flags)
            os.dup(fd)  # so the file stays open, and its grants stay good
            assert os.pread(fd, 3, 0) == b"old"
            unseen_libc.syscall(SYS_CLOSE, fd)
            assert os.memfd_create("new") == fd
            assert os.pwrite(fd, b"new", 0) == 3 and os.pread(fd, 3, 0) == b"new"
            assert plain("cat", "a/old") == b"old"

        for flags in os.O_RDONLY, os.O_RDWR:
            self.assertEqual(in_child(lambda: reuse(flags)), 0)

    def test_a_follower_never_reads_room_that_a_writer_gave_back(self) -> None:
        os.close(new_file("spare", bytes(16 * MIB)))
        writer = os.open("a/followed", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for _ in range(6):
            os.write(writer, bytes(MIB))
        reader = os.open("a/followed", os.O_RDONLY)
        os.pread(reader, 1, 0)
        free = os.statvfs("a").f_bfree
        os.close(writer)
        # With no subprocess, which would have the library forget every descriptor.
        eventually(lambda: os.statvfs("a").f_bfree > free)
        with self.assertRaises(OSError), open("a/filler", "wb", 0) as file:
            while file.write(bytes(MIB)):
                pass
        os.unlink("a/spare")
        with open("a/followed", "ab") as file:
            file.write(b"b" * MIB)
        os.unlink("a/filler")
        self.assertTrue(os.pread(reader, MIB, 6 * MIB) == b"b" * MIB)

    def test_append_set_by_a_child_holds(self) -> None:
        fd = new_file("appended", b"....")
        os.write(fd, b"a")
        self.assertEqual(in_child(lambda: fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)), 0)
        os.pwrite(fd, b"b", 0)
        os.write(fd, b"c")
        self.assertEqual(os.pread(fd, 9, 0), b"a...bc")

    def test_the_limit_on_file_size_holds(self) -> None:
        def write_past() -> None:
            os.pwrite(fd, b"x", 2 * PAGE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (PAGE, PAGE))
            assert os.pwrite(fd, b"yz", PAGE - 1) == 1
            with self.assertRaises(OSError) as caught:
                os.pwrite(fd, b"x", 2 * PAGE)
            assert caught.exception.errno == errno.EFBIG

        fd = new_file("limited", bytes(MIB))
        self.assertEqual(in_child(write_past), 0)

    def test_an_outsiders_write_takes_set_ids_away(self) -> None:
        def write_as_nobody() -> None:
            os.setgroups([])
            os.setgid(65534)
            os.setuid(65534)
            os.pwrite(fd, b"x", 0)

        for mode in 0o4666, 0o2676, 0o2666:
            for flags in os.O_RDWR, os.O_WRONLY | os.O_APPEND:
                os.close(new_file("set-id", b"text"))
                fd = os.open("a/set-id", flags)
                os.pwrite(fd, b"x", 0)
                os.fchmod(fd, mode)
                self.assertEqual(in_child(write_as_nobody), 0)
                self.assertEqual(oct(os.fstat(fd).st_mode & 0o7777), oct(mode & 0o777))
                os.close(fd)


unittest.main(warnings="ignore")
