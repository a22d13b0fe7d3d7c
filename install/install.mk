# make install    lkvm and its images under PREFIX, itself under DESTDIR; make uninstall removes them
# make dist       a wheel and a tarball of the same, in build/dist
# make deb        the same as build/hyperfork.deb

PREFIX ?= /usr/local
DEB_MAINTAINER ?= HyperFork <root@localhost>

# What lkvm needs at run time, by its path in build/.
INSTALLED := lkvm lkvm-image lkvm-nat lkvm-serve $(VIRTINE_INSTALLED) \
	$(GUEST_KERNEL) $(addprefix guest/,base.cpio python.cpio init rootfs-init build-step overlay python wali)
INSTALL_SOURCES := $(filter-out %/overlay %/python,$(addprefix build/,$(INSTALLED))) $(wildcard install/*)

.PHONY: install install-inputs uninstall deb lint-install
install-inputs: $(INSTALL_SOURCES)

# The paths go by way of the environment, so that no shell reads them. Under sudo nothing is built: root's
# cache has no kernel, and its files would be in the way of the next make.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)
install: $(if $(SUDO_USER),,install-inputs)
	@install/place install $(INSTALLED)

uninstall:
	@install/place uninstall

deb: build/hyperfork.deb

build/hyperfork.deb: export DEB_MAINTAINER := $(DEB_MAINTAINER)
build/hyperfork.deb: $(INSTALL_SOURCES)
	install/make-deb $@ $(INSTALLED)

quick-lint: lint-install
lint-install: | setup-test
	shellcheck install/place install/make-deb install/make-dist install/build-slirp install/completion.bash

# The helpers of `make dist` are linked statically, as lkvm is, so that they run on any distribution.
STATIC := build/static
STATIC_PROGRAMS := $(addprefix $(STATIC)/,lkvm-nat lkvm-serve lkvm-image launcher)

.PHONY: dist
dist: build/dist

build/dist: $(INSTALL_SOURCES) $(STATIC_PROGRAMS) $(wildcard python/*.toml python/hyperfork/* docs/* docs/*/*) \
		| setup-python
	install/make-dist $@ $(INSTALLED)

$(STATIC)/libslirp.a: install/build-slirp | setup-dist
	@mkdir -p $(@D)
	install/build-slirp $@

# The linker warns of GLib's look-ups of users, which libslirp never asks for, and of getaddrinfo; see serve/address.c.
$(STATIC)/lkvm-nat: $(NAT_PARTS) $(STATIC)/libslirp.a
	$(CC) $(CFLAGS) -static-pie -o $@ $^ -lglib-2.0 -lpcre2-8 -lseccomp -lm -pthread

$(STATIC)/lkvm-serve: $(SERVE_OBJECTS) build/obj/serve/monitor.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -static-pie -o $@ $^ -levent $(MONITOR_LIBRARIES)

$(STATIC)/lkvm-image: build/lkvm-image
	@mkdir -p $(@D)
	/usr/bin/python3 -m zipapp $< -p '/usr/bin/env python3' -o $@

$(STATIC)/launcher: install/launcher.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<
