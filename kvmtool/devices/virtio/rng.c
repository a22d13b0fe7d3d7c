#include "devices/virtio/rng.h"

#include <linux/virtio_ids.h>
#include <sys/random.h>

#include "base/util.h"
#include "devices/virtio/plain.h"

static uint32_t fill(struct machine *machine, struct virtio *device, struct chain *chain)
{
	uint8_t bytes[256];
	ssize_t count = getrandom(bytes, MIN(sizeof(bytes), chain->writable.size), 0);

	(void)machine, (void)device;
	return buffers_put(&chain->writable, bytes, MAX(count, 0));
}

static void rng_notify(struct machine *machine, struct virtio *device, unsigned int queue)
{
	virtqueue_serve(machine, device, queue, fill);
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

static int rng_create_if_wanted(struct virtio_bus *bus, const struct device_options *options,
                                struct error *error)
{
	return device_option(options, "rng")->on ? rng_create(bus, error) : 0;
}

const struct virtio_type rng_type = {
	.name = "entropy",
	.id = VIRTIO_ID_RNG,
	.queue_count = 1,
	.flags = { { FLAG_SWITCH, .flag = { 0, "rng", NULL, .help = "add an entropy device" } } },
	.fields = virtio_fields,
	.create = rng_create_if_wanted,
	.list_needs = virtio_need_nothing,
	.notify = rng_notify,
	.reset = virtio_do_nothing,
	.quiesce = virtio_quiesce_nothing,
	.inherit = virtio_inherit_nothing,
	.attach = virtio_attach_nothing,
	.finish = virtio_quiesce_nothing,
	.checkpoint = rng_checkpoint,
	.rewind = virtio_quiesce_nothing,
	.drop_state = virtio_drop_nothing,
	.hand_over = virtio_hand_over_fields,
	.save_plan = virtio_archive_nothing,
	.load_plan = rng_load_plan,
	.refuse_unused_grants = virtio_refuse_nothing,
};

int rng_create(struct virtio_bus *bus, struct error *error)
{
	return virtio_create(bus, &rng_type, sizeof(struct virtio), error) ? 0 : -1;
}
