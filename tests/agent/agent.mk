TEST_INPUTS += build/tests/agent/peer.cpio build/tests/agent/peer.ext4

build/tests/agent/peer: tests/agent/peer.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $< -pthread

build/tests/agent/peer.cpio build/tests/agent/peer.ext4: tests/agent/peer.toml build/tests/agent/peer $(BUILDER)
	build/lkvm-image build $< -o $@
