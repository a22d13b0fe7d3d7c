bench-inputs: build/bench/disk.cpio

build/bench/disk-stream: experiments/bench/disk.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

build/bench/disk.cpio: experiments/bench/disk.toml build/bench/disk-stream $(BUILDER)
	build/lkvm-image build $< -o $@
