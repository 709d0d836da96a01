# SPDX-License-Identifier: LGPL-2.1-or-later
SKIP_WAITS := -Wl,--wrap=machine_clock,--wrap=machine_sleep
$(B)/tests/unit/damage_test: private LDLIBS += $(SKIP_WAITS)
$(B)/tests/unit/strangers_test: private LDLIBS += $(SKIP_WAITS) \
	-Wl,--wrap=pool_lock,--wrap=pool_facts,--wrap=hosts_format,--wrap=machine_boot_id
$(B)/tests/unit/convert_test: private LDLIBS += $(SKIP_WAITS) -Wl,--wrap=pool_stream,--wrap=pool_store
$(B)/tests/unit/devices_test: private LDLIBS += -Wl,--wrap=pool_stream,--wrap=pool_store
$(B)/tests/unit/cache_test: private LDLIBS += -Wl,--wrap=getgrouplist,--wrap=clock_gettime
$(B)/tests/unit/stall_test: private LDLIBS += -Wl,--wrap=commit_changes
$(B)/tests/unit/views_test: private LDLIBS += -Wl,--wrap=pool_invalidate

# With SOAK set, these run at full size.
UNIT_SOAK_TESTS := $(patsubst %,$(B)/tests/unit/%_test,\
	aging churn convert damage devices freeze holes kill metadata)
SOAK_TARGETS += soak-unit
soak-unit: $(UNIT_SOAK_TESTS)
	@SOAK=1 TEST_TIMEOUT=3600 tests/run --label soak $^

.PHONY: soak-unit

$(B)/tests/unit/quota_test: private LDLIBS += -lm -Wl,--wrap=catalog_find
