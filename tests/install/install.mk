TEST_INPUTS += build/tests/install/staged.ok build/tests/install/unpacked.ok

build/tests/install/staged.ok: $(INSTALL_SOURCES)
	rm -rf $(basename $@)
	DESTDIR=$(basename $@) PREFIX=/opt/hyperfork install/place install $(INSTALLED)
	touch $@

build/tests/install/unpacked.ok: build/hyperfork.deb
	rm -rf $(basename $@)
	mkdir -p $(@D)
	dpkg-deb --extract $< $(basename $@)
	touch $@
