#include "devices/virtio/rng.h"

#include <linux/virtio_ids.h>
#include <sys/random.h>

#include "base/util.h"
#include "devices/virtio/plain.h"

static uint32_t fill(struct vm *vm, struct virtio *device, struct chain *chain)
{
	uint8_t bytes[256];
	ssize_t count = getrandom(bytes, MIN(sizeof(bytes), chain->writable.size), 0);

	(void)vm, (void)device;
	return buffers_put(&chain->writable, bytes, MAX(count, 0));
}

static void rng_notify(struct vm *vm, struct virtio *device, unsigned int queue)
{
	virtqueue_serve(vm, device, queue, fill);
}

static int rng_checkpoint(struct virtio *device, struct error *error)
{
	(void)device, (void)error;
	return 0;
}

static void rng_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	(void)grants;
	virtio_load_sole(bus, &rng_type, rng_create, archive);
}

const struct virtio_type rng_type = {
	.name = "entropy",
	.id = VIRTIO_ID_RNG,
	.queue_count = 1,
	.notify = rng_notify,
	.reset = virtio_do_nothing,
	.quiesce = virtio_quiesce_nothing,
	.inherit = virtio_inherit_nothing,
	.attach = virtio_attach_nothing,
	.finish = virtio_do_nothing,
	.checkpoint = rng_checkpoint,
	.rewind = virtio_quiesce_nothing,
	.save_plan = virtio_archive_nothing,
	.load_plan = rng_load_plan,
	.archive = virtio_archive_nothing,
};

int rng_create(struct virtio_bus *bus, struct error *error)
{
	return virtio_create(bus, &rng_type, sizeof(struct virtio), error) ? 0 : -1;
}
