# SPDX-License-Identifier: LGPL-2.1-or-later
# The library again, over the simulator's memory in place of user/pool/.

SIM := $(B)/tests/sim/sim
SIM_LIBRARY := $(patsubst %.c,$(B)/obj/sim/%.o,\
	$(filter-out user/pool/%,$(LIB_SRC)) user/queue/queue.c)

$(B)/obj/sim/%.o: %.c tests/sim/sites.h | $(B)/obj/checked
	$(call say,CC)
	$(Q)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -include tests/sim/sites.h -MMD -MP -c -o $@ $<

$(B)/obj/sim/user/queue/queue.o: private ALL_CPPFLAGS += -DSIM_ABOVE_LIBRARY

$(SIM): $(SIM_LIBRARY) $(call objects,$(wildcard tests/sim/*.c) user/pool/device.c user/pool/signature.c)
	$(LINK)

TEST_PROGRAMS += $(SIM)
# First, as it is the longest.
TESTS := $(SIM) $(TESTS)
ASAN_TESTS += $(SIM)
SOAK_TARGETS += soak-sim omissions

soak-sim: $(SIM)
	seq 0 250000 750000 | xargs -P$(JOBS) -n1 $(SIM) seeds 250000
	seq 0 49 | xargs -P$(JOBS) -n1 $(SIM) crashes 1
	$(SIM) allocations 100

omissions: $(SIM)
	$(SIM) omissions 100000

.PHONY: omissions soak-sim
