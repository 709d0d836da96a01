# SPDX-License-Identifier: LGPL-2.1-or-later
# The tester catches its own faults and forks at will, so it is built without a sanitizer.

DIFFERENTIAL := $(B)/tests/differential/differential
DIFFERENTIAL_OBJECTS := $(call objects,$(wildcard tests/differential/*.c))

$(DIFFERENTIAL) $(DIFFERENTIAL_OBJECTS): SAN_FLAGS :=
$(DIFFERENTIAL): private LDLIBS := -ldl
$(DIFFERENTIAL): $(DIFFERENTIAL_OBJECTS)
	$(LINK)

TEST_PROGRAMS += $(DIFFERENTIAL)
TSAN_PROGRAMS += $(DIFFERENTIAL)
vm-programs: $(DIFFERENTIAL)
