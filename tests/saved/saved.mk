TEST_INPUTS += build/tests/scribbler.elf

build/tests/scribbler.elf: tests/saved/scribbler.c | setup-build
	@mkdir -p $(@D)
	$(BARE_METAL_CC) -o $@ $<
