# SPDX-License-Identifier: LGPL-2.1-or-later
# The Python package, from the library's own objects: `make site`, and PYTHONPATH=build/site.

SITE := $(B)/site/famfs
SITE_FILES := $(SITE)/_native.abi3.so \
	$(patsubst python/famfs/%,$(SITE)/%,$(wildcard python/famfs/*.py python/famfs/*.pyi))
PYTHON_CPPFLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags python3))

$(B)/obj/python/%.o $(B)/tidy/python/%.ok: private ALL_CPPFLAGS += $(PYTHON_CPPFLAGS)
$(B)/obj/python/%.o: private ALL_CFLAGS += -fvisibility=hidden
$(SITE)/_native.abi3.so: private LDLIBS += -shared -Wl,--exclude-libs,ALL
$(SITE)/_native.abi3.so: $(call objects,$(wildcard python/native/*.c)) $(B)/libfamfs.a
	$(LINK)

$(SITE)/%: python/famfs/%
	@mkdir -p $(@D) && ln -sfr $< $@

site: $(SITE_FILES)

# Debian 11's Python is too old for it.
ifneq ($(shell $(PKG_CONFIG) --atleast-version=3.11 python3 && echo new),)
TEST_PROGRAMS += $(SITE_FILES)
TESTS += tests/python/package_test.sh tests/python/install_test.sh
ASAN_TESTS += tests/python/package_test.sh
SOAK_TESTS += $(sort $(wildcard tests/python/*_soak.sh))
else
test-plain: no-python
no-python:
	@echo 'The Python package is NOT TESTED: it needs the headers of Python 3.11 or later.'
endif

bench-python:
	@$(MAKE) -j$(JOBS) all site >/dev/null
	@tests/python/bench $(ROWS)

.PHONY: bench-python no-python site
