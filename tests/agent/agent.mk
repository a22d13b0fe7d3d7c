TEST_INPUTS += build/tests/agent/peer.cpio build/tests/agent/peer.ext4

build/tests/agent/peer: tests/agent/peer.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $< -pthread

build/tests/agent/peer.cpio build/tests/agent/peer.ext4: tests/agent/peer.toml build/tests/agent/peer $(BUILDER)
	build/lkvm-image build $< -o $@

# The archive has the sources of the agent and the SDK from before they knew spawned processes.
TEST_INPUTS += build/tests/agent/older/hyperfork-agent
build/tests/agent/older/hyperfork-agent: tests/agent/older.tar.xz | setup-build
	@mkdir -p $(@D)
	tar -C $(@D) -xf $<
	$(GUEST_CC) -o $@ $(@D)/guest-tools/*/*.c $(@D)/guest-tools/port.c
