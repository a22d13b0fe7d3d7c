bench-inputs: build/bench/net.cpio

build/bench/stream: experiments/bench/net.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

build/bench/net.cpio: experiments/bench/net.toml build/bench/stream $(BUILDER)
	build/lkvm-image build $< -o $@
