TEST_INPUTS += build/tests/net.cpio build/tests/net/parts.so

build/tests/net/caller: tests/net/caller.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

build/tests/net.cpio: tests/net/guest.toml build/tests/net/caller $(BUILDER)
	build/lkvm-image build $< -o $@

NET_PARTS := tests/net/parts.c nat/policy.c kvmtool/base/error.c \
	$(addprefix kvmtool/devices/net/,flows.c mac_mask.c packet.c) $(addprefix kvmtool/protocol/,card_spec.c narrowing.c network_json.c policy_rules.c)

build/tests/net/parts.so: $(NET_PARTS) $(wildcard nat/*.h kvmtool/devices/net/*.h kvmtool/protocol/*.h) | setup-build
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -shared -fPIC -o $@ $(NET_PARTS) -ljansson
