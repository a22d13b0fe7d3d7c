#include "devices/virtio/hvc.h"

#include <linux/virtio_ids.h>
#include <string.h>

#include "base/util.h"
#include "vm/vm.h"

enum { RECEIVE_QUEUE, TRANSMIT_QUEUE, QUEUES };

struct hvc {
	struct virtio virtio;
	size_t input_count;
	uint8_t input[UART_INPUT_SIZE];
};

static void deliver_input(struct vm *vm, struct hvc *hvc)
{
	struct chain chain;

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
	struct buffers *output = &chain->readable;

	(void)device;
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
	(void)keep;
	((struct hvc *)device)->input_count = 0;
}

static const struct virtio_type hvc_type = {
	.name = "console",
	.id = VIRTIO_ID_CONSOLE,
	.queue_count = QUEUES,
	.notify = hvc_notify,
	.reset = virtio_do_nothing,
	.quiesce = virtio_quiesce_nothing,
	.inherit = hvc_inherit,
	.attach = virtio_attach_nothing,
	.finish = virtio_do_nothing,
};

int hvc_create(struct virtio_bus *bus, struct error *error)
{
	return virtio_create(bus, &hvc_type, sizeof(struct hvc), error) ? 0 : -1;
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
