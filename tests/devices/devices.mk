TEST_INPUTS += build/tests/devices.cpio

build/tests/devices.cpio: tests/devices/guest.toml $(addprefix build/tests/,net/caller agent/peer share-workload) $(BUILDER)
	build/lkvm-image build $< -o $@
