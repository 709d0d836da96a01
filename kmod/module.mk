# SPDX-License-Identifier: GPL-2.0
# `make module` builds $(B)/kmod/famfs.ko for the running kernel, or for KDIR.
KDIR ?= /lib/modules/$(shell uname -r)/build

module:
	@test -d $(KDIR) || { echo 'No kernel headers in $(KDIR): install linux-headers, or set' \
		'KDIR. scripts/vm builds the module for its own kernels.' >&2; exit 1; }
	@mkdir -p $(B)/kmod && find $(B)/kmod -xtype l -delete
	@ln -sf $(abspath $(wildcard kmod/*.[ch]) kmod/Kbuild kmod/uapi) $(B)/kmod/
	$(MAKE) -C $(KDIR) M=$(abspath $(B)/kmod) modules

lint-kmod:
	@for kernel in 6.1 6.12; do \
		tests/vm/rig/module $$kernel C=2 CF=-Wsparse-error >/dev/null || exit; done

.PHONY: module lint-kmod
