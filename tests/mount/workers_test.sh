#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# One worker serves a lone caller, and yet a request that waits holds up no other.
. "$(dirname "$0")/../cli/lib.sh"
two_hosts 64M

echo old >a/file
server=$(server_of b)
notifier=$(pgrep -P "$server" fuse-notifier)

# Its last open waits for the notifier, as the file is open here already and has changed.
python3 - "$server" "$notifier" >found <<'END' &
import glob, os, signal, sys, time
held = open("b/file")
os.kill(int(sys.argv[2]), signal.SIGSTOP)
with open("a/file", "w") as file:
    file.write("new\n")
def readers() -> int:
    return sum("fuse_dev" in open(path).read() for path in glob.glob(f"/proc/{sys.argv[1]}/task/*/wchan"))
for _ in range(50):
    for _ in range(100):
        os.stat("b/file")
    time.sleep(0.01)
    if (count := readers()) == 1:
        break
print(count, flush=True)
print(open("b/file").read(), end="")
END
caller=$!
is_waiting() { [ -s found ] && [[ $(<"/proc/$caller/wchan") == *request_wait* ]]; }
eventually is_waiting
sleep 0.05
answered=true
timeout 10 stat -f b >/dev/null || answered=false
kill -CONT "$notifier"
wait "$caller"
same "$answered $(cat found)" $'true 1\nnew'
