TEST_INPUTS += build/tests/share-server build/tests/share-workload

SHARE_ENGINE := $(filter-out %/share.c %/mount.c,$(wildcard kvmtool/devices/share/*.c)) kvmtool/base/fd.c \
	kvmtool/base/archive.c kvmtool/base/fields.c kvmtool/devices/virtio/queue.c

# Of queue.c it needs only the buffers, so the linker drops the rest with its references to a VM.
build/tests/share-server: tests/share/server.c $(SHARE_ENGINE) $(wildcard kvmtool/devices/share/*.h) | setup-build
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -iquote kvmtool \
		-ffunction-sections -fdata-sections -Wl,--gc-sections -o $@ $(filter %.c,$^)

build/tests/share-workload: tests/share/workload.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<
