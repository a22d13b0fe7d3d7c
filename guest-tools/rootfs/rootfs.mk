programs: build/guest/rootfs-init build/guest/init

build/guest/rootfs-init: guest-tools/rootfs/init.c kvmtool/protocol/rootfs_abi.h $(PORT) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $< guest-tools/port.c
