# SPDX-License-Identifier: LGPL-2.1-or-later
$(B)/tests/mount/slow_origin: private LDLIBS += $(CLI_LIBS)
