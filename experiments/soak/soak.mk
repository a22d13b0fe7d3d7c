# SOAK_ARGS='--clones 200 --depth 20' sets the counts; see docs/internals/soak.md.
.PHONY: soak
soak: all build/soak/guest.cpio | setup-python
	@$(IN_LAB) -m soak $(SOAK_ARGS)

build/soak/soak: experiments/soak/guest.c $(PORT) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $< guest-tools/port.c -pthread

build/soak/guest.cpio: experiments/soak/guest.toml build/soak/soak $(BUILDER)
	build/lkvm-image build $< -o $@
