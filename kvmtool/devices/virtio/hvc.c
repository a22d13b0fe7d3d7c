#include "devices/virtio/hvc.h"

#include <linux/virtio_ids.h>
#include <string.h>

#include "base/util.h"
#include "devices/virtio/plain.h"
#include "monitor/monitor.h"

enum { RECEIVE_QUEUE, TRANSMIT_QUEUE, QUEUES };

enum { SETTLE_SECONDS = 3 };

struct hvc {
	struct virtio virtio;
	bool settled, settled_at_checkpoint;
	struct watch timer; /* its fd is -1 unless input awaits the end of the settling time */
	size_t input_count;
	uint8_t input[UART_INPUT_SIZE];
};

static void settle(struct vm *vm, struct watch *timer)
{
	struct hvc *hvc = container_of(timer, struct hvc, timer);

	if (timer->fd >= 0)
		loop_remove(&vm->loop, timer);
	hvc->settled = true;
	virtqueue_serve_later(vm, &hvc->virtio, RECEIVE_QUEUE);
}

/*
 * Linux discards what comes while its driver starts, and does not say when that is over. So input waits until
 * the guest has written something, or has had some seconds to.
 */
static void await_settling(struct vm *vm, struct hvc *hvc)
{
	if (!hvc->input_count || !virtio_is_driven(&hvc->virtio) || hvc->timer.fd >= 0)
		return;
	if (loop_add_timer(&vm->loop, &hvc->timer, SETTLE_SECONDS * NS_PER_SECOND, settle) < 0)
		settle(vm, &hvc->timer);
}

static void deliver_input(struct vm *vm, struct hvc *hvc)
{
	struct chain chain;

	if (!hvc->settled) {
		await_settling(vm, hvc);
		return;
	}
	for (int budget = VIRTQUEUE_MAX_SIZE;
	     budget && hvc->input_count && virtqueue_pop(vm, &hvc->virtio, RECEIVE_QUEUE, &chain); budget--) {
		size_t count = buffers_put(&chain.writable, hvc->input, hvc->input_count);

		hvc->input_count -= count;
		memmove(hvc->input, hvc->input + count, hvc->input_count);
		virtqueue_push(vm, &hvc->virtio, RECEIVE_QUEUE, chain.head, count);
	}
	virtqueue_publish(vm, &hvc->virtio, RECEIVE_QUEUE);
	if (!hvc->input_count)
		console_input_drained(vm);
}

/* The log could not show more than it holds. */
static uint32_t transmit(struct vm *vm, struct virtio *device, struct chain *chain)
{
	struct hvc *hvc = (struct hvc *)device;
	struct buffers *output = &chain->readable;

	if (!hvc->settled)
		settle(vm, &hvc->timer);
	buffers_skip(output, output->size - MIN(output->size, LOG_CAPACITY));
	for (size_t i = 0; i < output->count; i++)
		console_output(vm, 0, output->parts[i].iov_base, output->parts[i].iov_len);
	return 0;
}

static void hvc_notify(struct vm *vm, struct virtio *device, unsigned int queue)
{
	if (queue == TRANSMIT_QUEUE)
		virtqueue_serve(vm, device, queue, transmit);
	else
		deliver_input(vm, (struct hvc *)device);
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

static int hvc_rewind(struct vm *vm, struct virtio *device, struct error *error)
{
	struct hvc *hvc = (struct hvc *)device;

	(void)error;
	if (hvc->timer.fd >= 0)
		loop_remove(&vm->loop, &hvc->timer);
	hvc->settled = hvc->settled_at_checkpoint;
	hvc->input_count = 0;
	console_input_drained(vm);
	return 0;
}

static void hvc_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	(void)grants;
	virtio_load_sole(bus, &hvc_type, hvc_create, archive);
}

static void hvc_archive(struct virtio *device, struct archive *archive)
{
	archive_bool(archive, &((struct hvc *)device)->settled);
}

const struct virtio_type hvc_type = {
	.name = "console",
	.id = VIRTIO_ID_CONSOLE,
	.queue_count = QUEUES,
	.notify = hvc_notify,
	.reset = virtio_do_nothing,
	.quiesce = virtio_quiesce_nothing,
	.inherit = hvc_inherit,
	.attach = virtio_attach_nothing,
	.finish = virtio_do_nothing,
	.checkpoint = hvc_checkpoint,
	.rewind = hvc_rewind,
	.save_plan = virtio_archive_nothing,
	.load_plan = hvc_load_plan,
	.archive = hvc_archive,
};

int hvc_create(struct virtio_bus *bus, struct error *error)
{
	struct hvc *hvc = virtio_create(bus, &hvc_type, sizeof(*hvc), error);

	if (!hvc)
		return -1;
	hvc->timer.fd = -1;
	return 0;
}

struct hvc *hvc_find(const struct vm *vm)
{
	return (struct hvc *)virtio_find(&vm->virtio, &hvc_type, 0);
}

size_t hvc_room(const struct hvc *hvc)
{
	return sizeof(hvc->input) - hvc->input_count;
}

void hvc_receive(struct vm *vm, struct hvc *hvc, const uint8_t *bytes, size_t count)
{
	memcpy(hvc->input + hvc->input_count, bytes, count);
	hvc->input_count += count;
	deliver_input(vm, hvc);
}
