# SPDX-License-Identifier: LGPL-2.1-or-later
"""The cases of run_test.sh that need a program."""
import ctypes
import errno
import fcntl
import mmap
import os
import signal
import subprocess
import unittest

from run_support import MIB, SERVER, eventually, libc, new_file, pinned, plain, server_stopped

STRIDE = int(os.environ.get("STRIDE", 64 * MIB))  # of the reads of the 4 GiB file


class Run(unittest.TestCase):
    def test_positional_calls_need_no_server(self) -> None:
        fd = new_file("alone", bytes(MIB))
        os.pwrite(fd, b"first", 0)
        with server_stopped():
            os.pwritev(fd, [b"sec", b"ond"], 5000)
            self.assertEqual(os.pread(fd, 6, 5000), b"second")
        os.close(fd)
        plain("famfs", "logplay", "b")
        self.assertEqual(plain("cat", "b/alone")[5000:5006], b"second")

    def test_hosts_see_each_others_stores(self) -> None:
        with open("a/striped", "r+b") as a, open("b/striped", "r+b") as b:
            with mmap.mmap(a.fileno(), 0) as ours, mmap.mmap(b.fileno(), 0) as theirs:
                self.assertTrue(ours[:] == plain("cat", "striped"))
                for offset in range(0, 20 * MIB - 8, MIB - 1):
                    ours[offset : offset + 4] = b"ping"
                    self.assertEqual(theirs[offset : offset + 4], b"ping")
                    theirs[offset : offset + 4] = b"pong"
                    self.assertEqual(os.pread(a.fileno(), 4, offset), b"pong")

    def test_a_large_mapping_adds_no_page_cache(self) -> None:
        with open("a/huge", "rb") as file:
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
                self.assertEqual(len(view[:: STRIDE]), 4096 * MIB // STRIDE)
                self.assertEqual(plain("fincore", "-nbo", "RES", "a/huge").split(), [b"0"])

    def test_offsets_are_shared_with_dup_fork_exec_and_stdio(self) -> None:
        fd = new_file("offsets", b"." * 8)
        os.write(fd, b"a")
        os.write(os.dup(fd), b"b")
        if not os.fork():
            os._exit(os.write(fd, b"c"))
        os.wait()
        subprocess.run(["sh", "-c", "printf d"], stdout=fd, check=True)
        stream = ctypes.c_void_p(libc.fdopen(os.dup(fd), b"r+"))
        libc.fputs(b"e", stream)
        libc.fflush(stream)
        os.write(fd, b"f")
        self.assertEqual(os.read(fd, 100), b"..")
        self.assertEqual(os.lseek(fd, 0, os.SEEK_CUR), 8)
        for text in b"abcdef..", b"ABCDEF..":
            if text.isupper():
                os.pwrite(fd, text, 0)
            line = ctypes.create_string_buffer(9)
            libc.fflush(stream)
            libc.rewind(stream)
            libc.fgets(line, 9, stream)
            self.assertEqual(line.value, text)

    def test_a_reused_number_means_the_new_file(self) -> None:
        fd = new_file("reused", b"keep")
        os.pwrite(fd, b"k", 0)
        libc.fclose(ctypes.c_void_p(libc.fdopen(fd, b"r+")))
        other = os.memfd_create("other")
        self.assertEqual(other, fd)
        os.pwrite(other, b"lose", 0)
        self.assertEqual(plain("cat", "a/reused"), b"keep")

    def test_open_modes_hold(self) -> None:
        os.close(new_file("modes", b"1234"))
        reader, writer = os.open("a/modes", os.O_RDONLY), os.open("a/modes", os.O_WRONLY)
        os.pwrite(writer, b"1", 0)
        self.assertRaises(OSError, os.pwrite, reader, b"x", 0)
        self.assertRaises(OSError, os.pread, writer, 1, 0)
        self.assertRaises(PermissionError, mmap.mmap, reader, 4)
        address = libc.mmap(None, 4, mmap.PROT_READ, mmap.MAP_SHARED, reader, 0)
        self.assertEqual(libc.mprotect(ctypes.c_void_p(address), 4, mmap.PROT_WRITE), -1)
        self.assertEqual(ctypes.get_errno(), errno.EACCES)
        mmap.mmap(reader, 4, access=mmap.ACCESS_COPY)[0] = ord("x")
        fcntl.fcntl(os.dup(writer), fcntl.F_SETFL, os.O_APPEND)
        os.write(writer, b"5")
        self.assertEqual(os.pread(reader, 9, 0), b"12345")

    def test_resizing_a_mapping_shows_only_the_file(self) -> None:
        fd = new_file("resized", b"r" * 4096)
        os.close(new_file("neighbour", b"n" * 4096))
        with mmap.mmap(fd, 0) as view:
            view.resize(3 * MIB)
            view[-1] = 1
            view.flush()
            self.assertTrue(view[:] == b"r" * 4096 + bytes(3 * MIB - 4097) + b"\1")
        self.assertEqual(plain("tail", "-c1", "a/resized"), b"\1")

    def test_a_mapping_by_the_kernel_sees_writes(self) -> None:
        fd = new_file("beyond", bytes(4096))
        os.pwrite(fd, b"old", 0)
        address = libc.mmap(None, MIB, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
        self.assertEqual(ctypes.string_at(address, 3), b"old")
        os.pwrite(fd, b"new", 0)
        self.assertEqual(ctypes.string_at(address, 3), b"new")

    def test_z_a_mapping_pins_through_close_and_the_servers_death(self) -> None:
        fd = new_file("pinned", b"p" * (8 * MIB))
        address = libc.mmap(None, 8 * MIB, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
        os.close(fd)
        os.unlink("a/pinned")
        eventually(lambda: pinned() >= 8 * MIB)
        os.kill(SERVER, signal.SIGKILL)
        for n in range(8):
            plain("famfs", "creat", "-s", "8M", f"pool:/filler{n}")
        self.assertGreaterEqual(pinned(), 8 * MIB)
        self.assertTrue(ctypes.string_at(address, 8 * MIB) == b"p" * (8 * MIB))


unittest.main(warnings="ignore")
