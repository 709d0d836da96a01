# SPDX-License-Identifier: LGPL-2.1-or-later
TEST_PROGRAMS += $(B)/tests/status/replies.so

$(B)/tests/status/replies.so $(call objects,tests/status/replies.c): private SAN_FLAGS :=
$(B)/tests/status/replies.so: private LDLIBS = -shared
$(B)/tests/status/replies.so: $(call objects,tests/status/replies.c)
	$(LINK)
