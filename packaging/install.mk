# SPDX-License-Identifier: LGPL-2.1-or-later
# `make install`, `uninstall`, `install-module` and `deb`.

BINDIR := $(PREFIX)/bin
# famfs run looks for it here, from its own directory.
PRELOADDIR := $(PREFIX)/lib/famfs
# mount(8) does not look for its helpers in /usr/local.
SBINDIR ?= $(if $(filter /usr/local,$(PREFIX)),/usr,$(PREFIX))/sbin
DATADIR ?= $(PREFIX)/share
DKMSDIR ?= $(PREFIX)/src/famfs-$(VERSION)

MAN_PAGES := $(patsubst docs/man/%.scd,$(B)/man/%,$(wildcard docs/man/*.scd))
DOCS := README.md $(wildcard docs/*.md docs/*.svg)
COMPLETION := $(DATADIR)/bash-completion/completions/famfs
UDEV_RULES := $(PREFIX)/lib/udev/rules.d/60-famfs.rules
man-path = $(DATADIR)/man/man$(subst .,,$(suffix $(1)))/$(notdir $(1))

$(B)/man/%: docs/man/%.scd
	$(call say,MAN)
	$(Q)scdoc <$< >$@

install: all $(MAN_PAGES)
	install -D -t '$(DESTDIR)$(BINDIR)' $(B)/famfs
	install -d '$(DESTDIR)$(SBINDIR)' '$(DESTDIR)$(LIBDIR)/pkgconfig'
	$(foreach alias,$(notdir $(ALIASES)),\
		ln -sfr '$(DESTDIR)$(BINDIR)/famfs' '$(DESTDIR)$(SBINDIR)/$(alias)' &&) true
	install -D -m 644 -t '$(DESTDIR)$(PRELOADDIR)' $(B)/libfamfs-preload.so
	install -m 644 -t '$(DESTDIR)$(LIBDIR)' $(B)/libfamfs.a $(B)/libfamfs.so.1
	ln -sf libfamfs.so.1 '$(DESTDIR)$(LIBDIR)/libfamfs.so'
	@$(PC_FILE) >'$(DESTDIR)$(LIBDIR)/pkgconfig/famfs.pc'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' user/include/famfs.h
	install -D -m 644 packaging/60-famfs.rules '$(DESTDIR)$(UDEV_RULES)'
	install -D -m 644 packaging/completion.bash '$(DESTDIR)$(COMPLETION)'
	$(foreach page,$(MAN_PAGES),\
		install -D -m 644 $(page) '$(DESTDIR)$(call man-path,$(page))' &&) true
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/famfs' $(DOCS)
	$(if $(DESTDIR),,$(if $(filter /usr /usr/local,$(PREFIX)),ldconfig))

# The module's sources, for DKMS to build for each kernel.
install-dkms:
	install -D -m 644 -t '$(DESTDIR)$(DKMSDIR)' kmod/Kbuild kmod/*.[ch]
	install -D -m 644 -t '$(DESTDIR)$(DKMSDIR)/uapi' kmod/uapi/*.h
	sed 's/#MODULE_VERSION#/$(VERSION)/' packaging/debian/famfs-dkms.dkms \
		>'$(DESTDIR)$(DKMSDIR)/dkms.conf'

# One build of it, for the running kernel or for KDIR.
install-module: module
	$(MAKE) -C $(KDIR) M=$(abspath $(B)/kmod) INSTALL_MOD_PATH='$(DESTDIR)' modules_install
	$(if $(DESTDIR),,depmod -a "$$(sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' \
		$(KDIR)/include/generated/utsrelease.h)")

uninstall:
	rm -f $(foreach file,$(BINDIR)/famfs $(ALIASES:$(B)/%=$(SBINDIR)/%) $(COMPLETION) \
		$(UDEV_RULES) \
		$(addprefix $(LIBDIR)/,libfamfs.a libfamfs.so libfamfs.so.1 pkgconfig/famfs.pc) \
		$(PREFIX)/include/famfs.h $(foreach page,$(MAN_PAGES),$(call man-path,$(page))),\
		'$(DESTDIR)$(file)')
	rm -rf '$(DESTDIR)$(PRELOADDIR)' '$(DESTDIR)$(DATADIR)/doc/famfs' '$(DESTDIR)$(DKMSDIR)'

# From a copy, as dpkg wants debian/ at the top and writes beside the tree.
deb:
	rm -rf $(B)/deb && mkdir -p $(B)/deb/famfs
	cp -r Makefile README.md LICENSES cli docs kmod packaging packaging/debian user $(B)/deb/famfs
	@# The project has no address, so a builder who gives one is the maintainer.
	[ -z "$$DEBEMAIL" ] || perl -pi -e \
		's/^Maintainer: .*/Maintainer: @{[$$ENV{DEBFULLNAME} || "famfs"]} <$$ENV{DEBEMAIL}>/' \
		$(B)/deb/famfs/debian/control
	cd $(B)/deb/famfs && env -u B -u MAKEFLAGS dpkg-buildpackage -b --no-sign

.PHONY: deb install install-dkms install-module uninstall
