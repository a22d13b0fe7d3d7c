TEST_INPUTS += build/tests/puppet.elf

build/tests/puppet.elf: tests/puppet/puppet.c | setup-build
	@mkdir -p $(@D)
	$(BARE_METAL_CC) -o $@ $<
