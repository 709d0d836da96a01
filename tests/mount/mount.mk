# SPDX-License-Identifier: LGPL-2.1-or-later
$(B)/tests/mount/slow_origin: private LDLIBS += $(CLI_LIBS)
# It forks among threads, with a handler from before a sanitizer has started.
$(B)/tests/mount/races $(B)/obj/tests/mount/races.o: private SAN_FLAGS :=
