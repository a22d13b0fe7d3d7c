#include "devices/virtio/hvc.h"

#include <linux/virtio_ids.h>
#include <string.h>

#include "base/util.h"
#include "devices/machine.h"
#include "devices/uart.h"
#include "devices/virtio/plain.h"

enum { RECEIVE_QUEUE, TRANSMIT_QUEUE, QUEUES };

enum { SETTLE_SECONDS = 3 };

struct hvc {
	struct virtio virtio;
	bool settled, settled_at_checkpoint;
	struct watch timer; /* its fd is -1 unless input awaits the end of the settling time */
	size_t input_count;
	uint8_t input[UART_INPUT_SIZE];
};

static void settle(void *context, struct watch *timer)
{
	struct machine *machine = context;
	struct hvc *hvc = container_of(timer, struct hvc, timer);

	if (timer->fd >= 0)
		loop_remove(machine->loop, timer);
	hvc->settled = true;
	virtqueue_serve_later(machine, &hvc->virtio, RECEIVE_QUEUE);
}

/*
 * Linux discards what comes while its driver starts, and does not say when that is over. So input waits until
 * the guest has written something, or has had some seconds to.
 */
static void await_settling(struct machine *machine, struct hvc *hvc)
{
	if (!hvc->input_count || !virtio_is_driven(&hvc->virtio) || hvc->timer.fd >= 0)
		return;
	if (loop_add_timer(machine->loop, &hvc->timer, SETTLE_SECONDS * NS_PER_SECOND, settle, machine) < 0)
		settle(machine, &hvc->timer);
}

static void deliver_input(struct machine *machine, struct hvc *hvc)
{
	struct chain chain;

	if (!hvc->settled) {
		await_settling(machine, hvc);
		return;
	}
	for (int budget = VIRTQUEUE_MAX_SIZE;
	     budget && hvc->input_count && virtqueue_pop(machine, &hvc->virtio, RECEIVE_QUEUE, &chain);
	     budget--) {
		size_t count = buffers_put(&chain.writable, hvc->input, hvc->input_count);

		hvc->input_count -= count;
		memmove(hvc->input, hvc->input + count, hvc->input_count);
		virtqueue_push(machine, &hvc->virtio, RECEIVE_QUEUE, chain.head, count);
	}
	virtqueue_publish(machine, &hvc->virtio, RECEIVE_QUEUE);
	if (!hvc->input_count)
		machine->host->input_drained(machine);
}

/* Only the end of a flood is passed on, since the log would keep no more. */
static uint32_t transmit(struct machine *machine, struct virtio *device, struct chain *chain)
{
	struct hvc *hvc = (struct hvc *)device;
	struct buffers *output = &chain->readable;

	if (!hvc->settled)
		settle(machine, &hvc->timer);
	buffers_skip(output, output->size - MIN(output->size, HVC_MAX_OUTPUT));
	for (size_t i = 0; i < output->count; i++)
		machine->host->output(machine, 0, output->parts[i].iov_base, output->parts[i].iov_len);
	return 0;
}

static void hvc_notify(struct machine *machine, struct virtio *device, unsigned int queue)
{
	if (queue == TRANSMIT_QUEUE)
		virtqueue_serve(machine, device, queue, transmit);
	else
		deliver_input(machine, (struct hvc *)device);
}

/* Waiting input was meant for the source. */
static void hvc_inherit(struct virtio *device, struct fd_list *keep)
{
	struct hvc *hvc = (struct hvc *)device;

	(void)keep;
	hvc->input_count = 0;
	hvc->timer.fd = -1;
}

static int hvc_checkpoint(struct virtio *device, struct error *error)
{
	struct hvc *hvc = (struct hvc *)device;

	(void)error;
	hvc->settled_at_checkpoint = hvc->settled;
	return 0;
}

static int hvc_rewind(struct machine *machine, struct virtio *device, struct error *error)
{
	struct hvc *hvc = (struct hvc *)device;

	(void)error;
	if (hvc->timer.fd >= 0)
		loop_remove(machine->loop, &hvc->timer);
	hvc->settled = hvc->settled_at_checkpoint;
	hvc->input_count = 0;
	machine->host->input_drained(machine);
	return 0;
}

static void hvc_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	(void)grants;
	virtio_load_sole(bus, &hvc_type, hvc_create, archive);
}

static const struct field hvc_fields[] = {
	SAVED_AS(hvc, virtio, 1, virtio_fields),
	SAVED(hvc, settled, 1),
	NOT_SAVED(settled_at_checkpoint, timer, input_count, input),
};

static int hvc_create_if_wanted(struct virtio_bus *bus, const struct device_options *options,
                                struct error *error)
{
	return !strcmp(device_option(options, "console")->text ?: "", "virtio") ? hvc_create(bus, error) : 0;
}

const struct virtio_type hvc_type = {
	.name = "console",
	.id = VIRTIO_ID_CONSOLE,
	.queue_count = QUEUES,
	.flags = { { FLAG_TEXT, .flag = { 0, "console", "KIND", .help = "serial (default) or virtio" } } },
	.fields = hvc_fields,
	.create = hvc_create_if_wanted,
	.list_needs = virtio_need_nothing,
	.notify = hvc_notify,
	.reset = virtio_do_nothing,
	.quiesce = virtio_quiesce_nothing,
	.inherit = hvc_inherit,
	.attach = virtio_attach_nothing,
	.finish = virtio_quiesce_nothing,
	.checkpoint = hvc_checkpoint,
	.rewind = hvc_rewind,
	.drop_state = virtio_drop_nothing,
	.hand_over = virtio_hand_over_fields,
	.save_plan = virtio_archive_nothing,
	.load_plan = hvc_load_plan,
	.refuse_unused_grants = virtio_refuse_nothing,
};

int hvc_create(struct virtio_bus *bus, struct error *error)
{
	struct hvc *hvc = virtio_create(bus, &hvc_type, sizeof(*hvc), error);

	if (!hvc)
		return -1;
	hvc->timer.fd = -1;
	return 0;
}

struct hvc *hvc_find(const struct machine *machine)
{
	return (struct hvc *)virtio_find(&machine->virtio, &hvc_type, 0);
}

size_t hvc_room(const struct hvc *hvc)
{
	return sizeof(hvc->input) - hvc->input_count;
}

void hvc_receive(struct machine *machine, struct hvc *hvc, const uint8_t *bytes, size_t count)
{
	memcpy(hvc->input + hvc->input_count, bytes, count);
	hvc->input_count += count;
	deliver_input(machine, hvc);
}
