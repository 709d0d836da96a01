# SPDX-License-Identifier: LGPL-2.1-or-later
# `make install`, `uninstall`, `install-module`, `wheel` and `deb`.

BINDIR := $(PREFIX)/bin
# famfs run finds its library here, and the scripts here find famfs, by relative paths.
HELPERDIR := $(PREFIX)/lib/famfs
# mount(8) does not look for its helpers in /usr/local.
SBINDIR ?= $(if $(filter /usr/local,$(PREFIX)),/usr,$(PREFIX))/sbin
DATADIR ?= $(PREFIX)/share
DKMSDIR ?= $(PREFIX)/src/famfs-$(VERSION)

MAN_PAGES := $(patsubst docs/man/%.scd,$(B)/man/%,$(wildcard docs/man/*.scd))
HEADERS := $(wildcard user/include/*.h)
DOCS := README.md $(wildcard docs/*.md docs/*.svg)
COMPLETION := $(DATADIR)/bash-completion/completions/famfs
UDEV_RULES := $(PREFIX)/lib/udev/rules.d/60-famfs.rules
UNITDIR := $(PREFIX)/lib/systemd/system
# mount(8) runs mount.fuse.famfs for a remount of a FUSE mount.
LINKS := $(sort $(notdir $(ALIASES)) mount.fuse.famfs)
with-paths = sed 's|@HELPERDIR@|$(call absolute,$(HELPERDIR))|g' $(1) >'$(2)' && chmod 644 '$(2)'
man-path = $(DATADIR)/man/man$(subst .,,$(suffix $(1)))/$(notdir $(1))

$(B)/man/%: docs/man/%.scd
	$(call say,MAN)
	$(Q)scdoc <$< >$@

install: all $(MAN_PAGES)
	install -D -t '$(DESTDIR)$(BINDIR)' $(B)/famfs
	install -d '$(DESTDIR)$(SBINDIR)' '$(DESTDIR)$(LIBDIR)/pkgconfig'
	$(foreach alias,$(LINKS),\
		ln -sfr '$(DESTDIR)$(BINDIR)/famfs' '$(DESTDIR)$(SBINDIR)/$(alias)' &&) true
	install -D -m 644 -t '$(DESTDIR)$(HELPERDIR)' $(B)/libfamfs-preload.so
	install -m 644 -t '$(DESTDIR)$(LIBDIR)' $(B)/libfamfs.a $(B)/libfamfs.so.1
	ln -sf libfamfs.so.1 '$(DESTDIR)$(LIBDIR)/libfamfs.so'
	@$(PC_FILE) >'$(DESTDIR)$(LIBDIR)/pkgconfig/famfs.pc'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' $(HEADERS)
	install -D -m 644 packaging/60-famfs.rules '$(DESTDIR)$(UDEV_RULES)'
	install -t '$(DESTDIR)$(HELPERDIR)' packaging/monitoring/write-metrics \
		packaging/pacemaker/pacemaker-alert
	install -D -m 644 -t '$(DESTDIR)$(UNITDIR)' packaging/monitoring/famfs-metrics.timer
	$(call with-paths,packaging/monitoring/famfs-metrics.service.in,$(DESTDIR)$(UNITDIR)/famfs-metrics.service)
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/famfs' packaging/monitoring/famfs.rules.yml
	$(call with-paths,packaging/pacemaker/sudoers.in,$(DESTDIR)$(DATADIR)/famfs/sudoers)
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
	rm -f $(foreach file,$(BINDIR)/famfs $(LINKS:%=$(SBINDIR)/%) $(COMPLETION) \
		$(UDEV_RULES) $(UNITDIR)/famfs-metrics.service $(UNITDIR)/famfs-metrics.timer \
		$(addprefix $(LIBDIR)/,libfamfs.a libfamfs.so libfamfs.so.1 pkgconfig/famfs.pc) \
		$(HEADERS:user/%=$(PREFIX)/%) $(foreach page,$(MAN_PAGES),$(call man-path,$(page))),\
		'$(DESTDIR)$(file)')
	rm -rf '$(DESTDIR)$(HELPERDIR)' '$(DESTDIR)$(DATADIR)/doc/famfs' '$(DESTDIR)$(DKMSDIR)' \
		'$(DESTDIR)$(DATADIR)/famfs'

# auditwheel copies the shared libraries into it. It comes from pip or conda, and needs patchelf.
PYTHON ?= python3
wheel:
	@command -v auditwheel >/dev/null || { echo 'make wheel needs auditwheel and patchelf.' \
		'Without them, `pip wheel .` makes one that uses the libraries of the system.' >&2; exit 1; }
	rm -rf $(B)/wheel build/setup
	$(PYTHON) -m pip wheel --no-build-isolation --no-deps -w $(B)/wheel/plain .
	auditwheel repair -w $(B)/wheel $(B)/wheel/plain/*.whl

# From a copy, as dpkg wants debian/ at the top and writes beside the tree.
deb:
	rm -rf $(B)/deb && mkdir -p $(B)/deb/famfs
	cp -r Makefile README.md LICENSES cli docs kmod packaging packaging/debian user \
		pyproject.toml python setup.py $(B)/deb/famfs
	@# The project has no address, so a builder who gives one is the maintainer.
	[ -z "$$DEBEMAIL" ] || perl -pi -e \
		's/^Maintainer: .*/Maintainer: @{[$$ENV{DEBFULLNAME} || "famfs"]} <$$ENV{DEBEMAIL}>/' \
		$(B)/deb/famfs/debian/control
	cd $(B)/deb/famfs && env -u B -u MAKEFLAGS dpkg-buildpackage -b --no-sign

.PHONY: deb install install-dkms install-module uninstall wheel
