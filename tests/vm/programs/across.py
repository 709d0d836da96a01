# SPDX-License-Identifier: LGPL-2.1-or-later
"""
across.py ROWS [CASE...]

In both guests at once, in a mount: what one host must see of the other's links, attributes, holes,
locks and appends. ROWS is how many each adds to a log and to a database. A long case runs only
if it is named.
"""
import contextlib
import errno
import fcntl
import gc
import itertools
import marshal
import mmap
import os
import random
import select
import signal
import sqlite3
import stat
import struct
import subprocess
import sys
import threading
import time
import traceback
from typing import Callable

from calls import KIB, MIB, PUNCH, fails, fallocate, get, libc, lock, put, rw

HOST, ROWS = int(os.environ["HOST"]), int(sys.argv[1])
PAGE = 4096
EVENTS = {0x2: "modify", 0x4: "attrib", 0x8: "close", 0x40: "from", 0x80: "to", 0x100: "create",
          0x200: "delete", 0x400: "gone", 0x800: "moved"}
cases: list[Callable[[], None]] = []
case = cases.append
long_cases: list[Callable[[], None]] = []
long_case = long_cases.append
turns = itertools.count()


def turn(host: int = -1) -> bool:
    stem = f"/run/vm/{os.environ['CASE']}.{next(turns)}"
    put(f"{stem}.{HOST}")
    while not os.path.exists(f"{stem}.{1 - HOST}"):
        assert not os.path.exists(f"/run/vm/status.{1 - HOST}"), "the other guest has ended"
        time.sleep(0.01)
    return HOST == host


def child(work: Callable[[int], None]) -> tuple[int, int]:
    """Its pid, and a pipe from it, once it has written there."""
    hear, say = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            work(say)
            time.sleep(600)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(say)
    select.select([hear], [], [])
    return pid, hear


def kill(pid: int, hear: int) -> int:
    """How many bytes it wrote to its pipe."""
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    with open(hear, "rb") as pipe:
        return len(pipe.read())


def in_shell(command: str) -> None:
    subprocess.run(["bash", "-c", f". tests/vm/lib.sh; {command}"], cwd=TOP, check=True)


@case
def names() -> None:
    if turn(0):
        put("1", b"one")
        os.link("1", "2")
        os.link("1", "3")
        os.setxattr("2", "user.a", b"b")
        os.utime("3", ns=(5, 7))
        os.mknod("null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    turn()
    assert all(os.path.samefile("1", name) for name in "23") and get("3") == b"one"
    assert (os.stat("1").st_nlink, os.stat("1").st_atime_ns) == (3, 5)
    assert os.getxattr("3", "user.a") == b"b" and os.stat("null").st_rdev == os.makedev(1, 3)
    if turn(1):
        os.unlink("1")
        os.rename("2", "4")
        os.removexattr("4", "user.a")
    turn()
    assert not os.path.exists("1") and sorted(os.listdir()) == ["3", "4", "null"]
    assert os.stat("3").st_nlink == 2 and not os.listxattr("3")


@case
def attributes_of_a_file_being_written() -> None:
    """A change that is none makes no commit, and one that only seems to be none is made."""
    if turn(0):
        server = int(subprocess.check_output(["bash", "-c", ". tests/vm/lib.sh; server"], cwd=TOP))
        fd = os.open("file", os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(fd, b"text")
    turn()
    before = os.stat("file")
    if turn(0):
        os.fchown(fd, 0, 0)
        os.fchmod(fd, 0o600)
    if turn(1):
        assert os.stat("file").st_ctime_ns == before.st_ctime_ns
    if turn(0):
        os.kill(server, signal.SIGSTOP)
    if turn(1):
        os.chmod("file", 0o666)
    if turn(0):
        threading.Timer(0.1, os.kill, (server, signal.SIGCONT)).start()
        os.fchmod(fd, 0o600)
    turn()
    assert stat.S_IMODE(os.stat("file").st_mode) == 0o600
    if turn(0):
        os.close(fd)
    turn()
    assert get("file") == b"text"


@case
def holes() -> None:
    fd = rw("f")
    if turn(0):
        os.ftruncate(fd, 8 * MIB)
    os.close(fd)
    turn()
    reader = os.open("f", os.O_RDONLY)
    views = [mmap.mmap(reader, 0, how, mmap.PROT_READ) for how in (mmap.MAP_SHARED, mmap.MAP_PRIVATE)]
    copy = mmap.mmap(reader, 0, mmap.MAP_PRIVATE)
    copy[3 * MIB] = 9
    assert not any(view[3 * MIB] for view in views) and not os.fstat(reader).st_blocks
    for host, data in (0, b"x" * PAGE), (1, bytes(PAGE)):
        if turn(host):
            fd = rw("f")
            lock(fd, fcntl.F_WRLCK)
            if any(data):
                os.pwrite(fd, data, 3 * MIB)
            else:
                fallocate(fd, PUNCH, 3 * MIB, PAGE)
            os.close(fd)
        turn()
        lock(reader, fcntl.F_RDLCK)
        assert all(view[3 * MIB:3 * MIB + PAGE] == data for view in views) and copy[3 * MIB] == 9
        assert os.fstat(reader).st_blocks * 512 == PAGE * any(data)
        lock(reader, fcntl.F_UNLCK)
    os.close(reader)


@case
def inotify() -> None:
    if turn(0):
        put("old")
    if turn(1):
        watch = libc.inotify_init()
        assert [libc.inotify_add_watch(watch, at, sum(EVENTS)) for at in (b".", b"old")] == [1, 2]
    if turn(0):
        put("old", b"x")
        os.rename("old", "new")
        os.mkdir("dir")
        os.unlink("new")
        os.symlink("dir", "end")
    if not turn(1):
        return
    seen: list[str] = []
    cookies = set()
    while not {"1 create end", "2 gone"} <= set(seen):
        assert select.select([watch], [], [], 60)[0], seen
        data = os.read(watch, 4096)
        while data:
            which, mask, cookie, length = struct.unpack_from("iIII", data)
            name = data[16:16 + length].rstrip(b"\0").decode() + "/" * bool(mask & 1 << 30)
            seen.append(f"{which} {EVENTS.get(mask & 0xfff)} {name}".strip())
            cookies.add(cookie)
            data = data[16 + length:]
    rest = iter(seen)
    assert all(event in rest for event in ("2 modify", "2 close", "1 from old", "1 to new", "2 moved",
                                           "1 create dir/", "1 delete new")), seen
    assert len(cookies) == 2, "only the move has one"


@case
def ranges() -> None:
    def hold(say: int) -> None:
        lock(rw("f"), fcntl.F_WRLCK, 10, 20)
        lock(rw("f"), fcntl.F_RDLCK, 100, 0, fcntl.F_OFD_SETLK)
        os.write(rw("journal"), b"undo")
        os.write(say, b".")

    def ring(*_: object) -> None:
        raise OSError(errno.ETIME, "")

    fd = rw("f")
    if turn(0):
        holder = child(hold)
        nameless = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o644)
        os.write(nameless, b"whole")
        in_shell("kill_server")
        os.link(str(nameless), "named", src_dir_fd=os.open("/proc/self/fd", os.O_RDONLY))
        os.close(nameless)
    if turn(1):
        assert get("named") == b"whole"
        assert lock(fd, fcntl.F_RDLCK, 0, 0, fcntl.F_GETLK) == (fcntl.F_WRLCK, 10, 20)
        assert lock(fd, fcntl.F_WRLCK, 30, 0, fcntl.F_GETLK) == (fcntl.F_RDLCK, 100, 0)
        lock(fd, fcntl.F_RDLCK, 30, 0)
        fails(errno.EAGAIN, lock, fd, fcntl.F_WRLCK, 30, 0)
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        fails(errno.ETIME, lock, fd, fcntl.F_WRLCK, 29, 1, fcntl.F_SETLKW)
    if turn(0):
        assert lock(fd, fcntl.F_WRLCK, 30, 1, fcntl.F_GETLK) == (fcntl.F_RDLCK, 30, 0)
        kill(*holder)
    else:
        lock(fd, fcntl.F_WRLCK, 10, 1, fcntl.F_SETLKW)
        assert get("journal") == b"undo"
    turn()
    os.close(fd)


@case
def appends() -> None:
    def line(host: int, number: int) -> bytes:
        return (b"%d %d" % (host, number)).ljust(number * 37 % 5000) + b"\n"

    fd, count = rw("log", os.O_APPEND), 10 * ROWS
    for number in range(count):
        if number < 2:
            turn()
        os.write(fd, line(HOST, number))
        time.sleep(0.001 * (number % 3))
    turn()
    os.close(fd)
    turn()
    lines = get("log").splitlines(keepends=True)
    assert len(lines) == 2 * count
    for host in 0, 1:
        assert [at for at in lines if at.startswith(b"%d" % host)] == [
            line(host, number) for number in range(count)]


@case
def sqlite_counts_through_kills() -> None:
    def connect() -> sqlite3.Connection:
        return sqlite3.connect("db", isolation_level=None, timeout=300)

    def write(say: int) -> None:
        db = connect()
        while True:
            db.execute("insert into t select count(*), ?, zeroblob(900) from t", (HOST,))
            os.write(say, b".")
            time.sleep(0.01)

    if turn(0):
        with contextlib.closing(connect()) as db:
            db.execute("create table t(key integer primary key, host, value)")
    turn()
    dice, reported, kills = random.Random(HOST), 0, 0
    while reported < ROWS:
        writer = child(write)
        time.sleep(dice.random() / 5)
        reported += kill(*writer)
        kills += 1
    turn()
    with contextlib.closing(connect()) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        rows = db.execute("select key, host from t order by key").fetchall()
    assert [key for key, _ in rows] == list(range(len(rows)))
    assert reported <= sum(host == HOST for _, host in rows) <= reported + kills


@case
def a_wal_is_one_hosts_at_a_time() -> None:
    def intrude(say: int) -> None:
        os.write(say, b".")
        with contextlib.suppress(sqlite3.OperationalError):
            sqlite3.connect("db", isolation_level=None).execute("insert into t values(1)")
            os.write(say, b".")

    if turn(0):
        db = sqlite3.connect("db", isolation_level=None)
        db.executescript("pragma journal_mode = wal; create table t(a); insert into t values(0)")
    if turn(1):
        intruder = child(intrude)
        time.sleep(ROWS / 10)  # SQLite tries for 10 s before it fails
        assert kill(*intruder) == 1
    if turn(0):
        db.close()
    if turn(1):
        db = sqlite3.connect("db")
        assert db.execute("select * from t").fetchall() == [(0,)]
        db.close()


def take_turns_at(engine: str) -> None:
    """Two writers on each host are killed at random, until both hosts have added their rows."""
    import databases
    from lmdb import Error

    def write(say: int) -> None:
        os.write(say, b".")
        try:
            db = databases.connect(engine, ".")
            for number in itertools.count():
                db.add(databases.value_of(os.getpid() * 2 + HOST, number))
                os.write(say, b".")
                time.sleep(0.01)
        except (sqlite3.OperationalError, Error):
            pass

    def end(pid: int, hear: int) -> None:
        reported[pid * 2 + HOST] = kill(pid, hear) - 1

    dice, deadline = random.Random(HOST), time.monotonic() + 900
    reported: dict[int, int] = {}
    turn()
    while not all(os.path.exists(f"/run/vm/{engine}.enough.{host}") for host in (0, 1)):
        assert time.monotonic() < deadline, reported
        writers = [child(write), child(write)]
        for _ in range(dice.randrange(3)):
            time.sleep(dice.random() / 2)
            end(*writers.pop(0))
            writers.append(child(write))
        for writer in writers:
            time.sleep(dice.random() / 2)
            end(*writer)
        if sum(reported.values()) >= ROWS and sum(map(bool, reported.values())) >= ROWS / 10:
            put(f"/run/vm/{engine}.enough.{HOST}")
        time.sleep(dice.random() / 2)
    put(f"/run/vm/{engine}.{HOST}", marshal.dumps(reported))
    turn()
    reported.update(marshal.loads(get(f"/run/vm/{engine}.{1 - HOST}")))
    for host in 0, 1:
        if turn(host):
            rows = databases.count_rows(engine, ".", reported)
            gc.collect()  # closes the database, for the other host
            print(f"{engine}: {rows} rows, from {len(reported)} writers that were killed", flush=True)


@long_case
def wal_counts() -> None:
    take_turns_at("wal")


@long_case
def lmdb_counts() -> None:
    take_turns_at("lmdb")


@long_case
def room_after_a_failed_growth() -> None:
    """A write past a gap gives up the file's room before it finds that the pool is full."""
    def write(fd: int, offset: int, length: int) -> bool:
        data, model = dice.randbytes(length), models[fd]
        try:
            done = os.pwrite(fd, data, offset)
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
            return False
        model.extend(bytes(max(0, offset - len(model))))
        model[offset:offset + done] = data[:done]
        return True

    if turn(0):
        dice = random.Random(1)
        models = {rw(str(name)): bytearray() for name in range(8)}
        for fd, model in models.items():
            assert all(write(fd, len(model), 70001) for _ in range(5))
            assert os.fstat(fd).st_blocks * 512 > len(model) + 64 * KIB, "it has room"
    if turn(1):
        in_shell("fill_pool full --keep-size")
    if turn(0):
        for place, (fd, model) in enumerate(models.items()):
            assert not write(fd, len(model) + place % 2 * MIB, 8 * MIB)
            if place == 4:
                in_shell("kill_server")
            assert os.fstat(fd).st_size == len(model)
            assert write(fd, len(model), 100), "its last page is still its own"
            for gap in 0, 9000, 70000:
                write(fd, len(model) + gap, 5000)
    if turn(1):
        in_shell("rm -r /mnt/full")
    if turn(0):
        in_shell("eventually nothing_pinned")
        for name, (fd, model) in enumerate(models.items()):
            assert write(fd, len(model) + 9000, MIB)
            os.close(fd)
            put(f"/run/vm/model.{name}", bytes(model))
    turn()
    assert all(get(str(name)) == get(f"/run/vm/model.{name}") for name in range(8))


TOP = os.getcwd()
by_name = {function.__name__: function for function in cases + long_cases}
for function in [by_name[name] for name in sys.argv[2:]] or cases:
    os.makedirs(f"/mnt/{function.__name__}", exist_ok=True)
    os.chdir(f"/mnt/{function.__name__}")
    function()
