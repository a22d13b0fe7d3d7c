# make install    lkvm and its images under PREFIX, itself under DESTDIR; make uninstall removes them
# make deb        the same as build/hyperfork.deb

PREFIX ?= /usr/local
DEB_MAINTAINER ?= HyperFork <root@localhost>

# What lkvm needs at run time, by its path in build/.
INSTALLED := lkvm lkvm-image lkvm-nat lkvm-serve \
	$(addprefix guest/,bzImage base.cpio python.cpio init rootfs-init overlay python)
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

lint: lint-install
lint-install: | setup-test
	shellcheck install/place install/make-deb install/completion.bash
