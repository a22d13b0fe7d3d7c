ifneq ($(ARCH),arm64)
bench-inputs: build/bench/virtines build/bench/virtine_guest

build/bench/virtines: experiments/bench/virtines.c $(BASE64_JS) $(VIRTINE_CC)
	@mkdir -p $(@D)
	build/virtine-cc $(C_FLAGS) -iquote kvmtool -iquote examples/virtines $< $(BASE64_JS) -lm -o $@

build/bench/virtine_guest: experiments/bench/virtine_guest.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<
endif
