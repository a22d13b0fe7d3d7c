TEST_INPUTS += build/tests/debian-root

build/tests/debian-root: FORCE | setup-test
	@tests/debian/build-root $@
