# SPDX-License-Identifier: LGPL-2.1-or-later
# Tests in guests. These choose the combinations, and CASES may name cases, or be "all".
VM_KERNELS ?= 6.1 6.12
VM_SOAK_KERNELS ?= 6.1 6.12 latest
VM_DEVICES ?= dax pmem

VM_BARE := $(addprefix $(B)/tests/vm/programs/,refusals mapping fuzz)
VM_PROGRAMS := $(VM_BARE) $(addprefix $(B)/tests/vm/programs/,use set_ids)
$(VM_BARE): $(call objects,tests/vm/programs/bare.c)
$(B)/tests/vm/programs/use: private LDLIBS += -luring
$(VM_PROGRAMS): $(B)/%: $(B)/obj/%.o
	$(LINK)

# tests/run wants one executable for each test: a link, whose name tells `boot` what to do.
# Neighbours differ in kernel, so that two runs at once fetch and build for both.
vm-tests = $(foreach device,$(VM_DEVICES),$(2:%=$(B)/tests/vm/$(1)-%-$(device)))
VM_TESTS := $(call vm-tests,quick,$(VM_KERNELS))
VM_SOAK_TESTS := $(call vm-tests,soak,$(VM_SOAK_KERNELS)) $(call vm-tests,pair,$(VM_SOAK_KERNELS))
VM_DEBUG_TESTS := $(call vm-tests,quick,debug) $(call vm-tests,pair,debug)
VM_LINKS := $(sort $(VM_TESTS) $(VM_SOAK_TESTS) $(VM_DEBUG_TESTS))
$(VM_LINKS):
	$(Q)mkdir -p $(@D) && ln -sf $(abspath tests/vm/boot) $@

vm-programs: all $(addprefix $(B)/tests/mount/,random_ops hand_over steady) $(VM_PROGRAMS) $(VM_LINKS)

# For `make test`: each kernel and each kind of device, once.
test-vm-brief: VM_TESTS := $(addprefix $(B)/tests/vm/quick-,6.1-pmem 6.12-dax)
test-vm test-vm-brief:
	@$(MAKE) -j$(JOBS) vm-programs
	@TEST_JOBS=$(JOBS) TEST_TIMEOUT=1800 tests/run $(VM_TESTS)
soak-vm:
	@$(MAKE) -j$(JOBS) vm-programs
	@TEST_TIMEOUT=14400 tests/run $(VM_SOAK_TESTS) tests/vm/install
# Two guests on an emulated CXL region, through a reboot. CXL_KERNEL is 6.12 or latest.
test-cxl:
	@$(MAKE) -j$(JOBS) all
	@TEST_TIMEOUT=3600 tests/run tests/vm/cxl
SOAK_TARGETS += test-cxl
# Every case, on a kernel with KASAN and lockdep, which the first run compiles.
debug-vm:
	@$(MAKE) -j$(JOBS) vm-programs
	@TEST_TIMEOUT=14400 tests/run $(VM_DEBUG_TESTS)
FUZZ_SECONDS ?= 1800
fuzz-vm:
	@$(MAKE) -j$(JOBS) vm-programs
	@CASES=fuzz HOSTS=1 FUZZ_SECONDS=$(FUZZ_SECONDS) $(firstword $(VM_SOAK_TESTS))
bench-vm: test-programs
	@tests/bench/guest
demo:
	@$(MAKE) -s -j$(JOBS) all >/dev/null
	@scripts/demo

.PHONY: bench-vm debug-vm demo fuzz-vm soak-vm test-cxl test-vm test-vm-brief vm-programs
