bench-inputs-x86_64: build/bench/dirtier.elf

build/bench/dirtier.elf: experiments/bench/dirtier.c kvmtool/protocol/fork_port_abi.h | setup-build
	@mkdir -p $(@D)
	$(BARE_METAL_CC) -o $@ $<
