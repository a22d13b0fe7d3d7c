#include "devices/virtio/queue.h"

#include <linux/virtio_ring.h>
#include <stdatomic.h>
#include <string.h>

#include "base/util.h"
#include "devices/machine.h"

/*
 * Each ring has 16-bit flags and index, its entries, and the index at which to notify the side that writes
 * it.
 */
enum { RING_FLAGS, RING_INDEX, RING_ENTRIES };
enum { USED_ENTRY_WORDS = sizeof(struct vring_used_elem) / sizeof(uint16_t), INTERRUPT_QUEUE = 1 };

#define SERVE_NS (NS_PER_SECOND / 50)

struct rings {
	const void *descriptors;
	_Atomic uint16_t *available, *used;
};

static bool map_rings(struct machine *machine, struct virtio *device, const struct virtqueue *queue,
                      struct rings *rings)
{
	if (!virtio_is_driven(device) || !queue->enabled)
		return false;
	*rings = (struct rings){
		ram_at(&machine->vm->ram, queue->descriptors, queue->size * sizeof(struct vring_desc)),
		ram_at(&machine->vm->ram, queue->available,
		       (RING_ENTRIES + queue->size + 1) * sizeof(uint16_t)),
		ram_to_write(&machine->vm->ram, queue->used,
		             (RING_ENTRIES + queue->size * USED_ENTRY_WORDS + 1) * sizeof(uint16_t)),
	};
	if (rings->descriptors && rings->available && rings->used &&
	    queue->available % VRING_AVAIL_ALIGN_SIZE == 0 && queue->used % VRING_USED_ALIGN_SIZE == 0)
		return true;
	virtio_break(machine, device, "a ring is misaligned or outside RAM");
	return false;
}

static const char *add_buffer(struct ram *ram, struct chain *chain, const struct vring_desc *descriptor)
{
	struct buffers *side = descriptor->flags & VRING_DESC_F_WRITE ? &chain->writable : &chain->readable;
	size_t count = chain->readable.count + chain->writable.count;
	void *host = side == &chain->writable ? ram_to_write(ram, descriptor->addr, descriptor->len)
	                                      : ram_at(ram, descriptor->addr, descriptor->len);

	if (!descriptor->len)
		return NULL;
	if (!host)
		return "a buffer is outside RAM";
	if (side == &chain->readable && chain->writable.count)
		return "a readable buffer follows a writable one";
	if (count == CHAIN_MAX_BUFFERS || side->size + descriptor->len > UINT32_MAX)
		return "a chain is too long";
	chain->parts[count] = (struct iovec){ host, descriptor->len };
	side->count++;
	side->size += descriptor->len;
	chain->writable.parts = chain->parts + chain->readable.count;
	return NULL;
}

/* Returns what is wrong with the chain, or NULL. */
static const char *walk(struct ram *ram, const char *table, size_t entries, struct chain *chain)
{
	size_t index = chain->head, steps_left = entries;
	bool indirect = false;

	chain->readable = chain->writable = (struct buffers){ .parts = chain->parts };
	for (;;) {
		struct vring_desc descriptor;
		const char *problem;

		if (index >= entries || !steps_left--)
			return "a chain loops or leaves its table";
		memcpy(&descriptor, table + index * sizeof(descriptor), sizeof(descriptor));
		/* The compiler must not go back to the guest's copy. */
		atomic_signal_fence(memory_order_seq_cst);
		if (descriptor.flags & VRING_DESC_F_INDIRECT) {
			table = ram_at(ram, descriptor.addr, descriptor.len);
			entries = steps_left = descriptor.len / sizeof(descriptor);
			if (indirect || !table || entries > CHAIN_MAX_BUFFERS)
				return "an indirect table is nested, too long or outside RAM";
			indirect = true;
			index = 0;
			continue;
		}
		problem = add_buffer(ram, chain, &descriptor);
		if (problem || !(descriptor.flags & VRING_DESC_F_NEXT))
			return problem;
		index = descriptor.next;
	}
}

/* The driver may add a chain just before it sees our wish to be notified, hence the second look. */
static uint16_t count_waiting(const struct virtio *device, const struct virtqueue *queue,
                              const struct rings *rings)
{
	uint16_t waiting = rings->available[RING_INDEX] - queue->next_available;

	if (waiting || !virtio_has_feature(device, VIRTIO_RING_F_EVENT_IDX))
		return waiting;
	rings->used[RING_ENTRIES + queue->size * USED_ENTRY_WORDS] = queue->next_available;
	return rings->available[RING_INDEX] - queue->next_available;
}

bool virtqueue_pop(struct machine *machine, struct virtio *device, unsigned int index, struct chain *chain)
{
	struct virtqueue *queue = &device->state.queues[index];
	const char *problem = "more chains are on offer than the ring holds";
	struct rings rings;
	uint16_t waiting;

	if (!map_rings(machine, device, queue, &rings) || !(waiting = count_waiting(device, queue, &rings)))
		return false;
	chain->head = rings.available[RING_ENTRIES + queue->next_available % queue->size];
	if (waiting <= queue->size)
		problem = walk(&machine->vm->ram, rings.descriptors, queue->size, chain);
	if (problem)
		virtio_break(machine, device, problem);
	else
		queue->next_available++;
	return !problem;
}

void virtqueue_unpop(struct virtio *device, unsigned int index, unsigned int count)
{
	device->state.queues[index].next_available -= count;
}

void virtqueue_push(struct machine *machine, struct virtio *device, unsigned int index, uint16_t head,
                    uint32_t written)
{
	struct virtqueue *queue = &device->state.queues[index];
	const struct vring_used_elem entry = { head, written };
	struct rings rings;

	if (map_rings(machine, device, queue, &rings))
		memcpy((void *)&rings
		               .used[RING_ENTRIES + queue->next_used++ % queue->size * USED_ENTRY_WORDS],
		       &entry, sizeof(entry));
}

void virtqueue_publish(struct machine *machine, struct virtio *device, unsigned int index)
{
	struct virtqueue *queue = &device->state.queues[index];
	uint16_t before = queue->published;
	struct rings rings;

	if (before == queue->next_used || !map_rings(machine, device, queue, &rings))
		return;
	rings.used[RING_INDEX] = queue->published = queue->next_used;
	if (virtio_has_feature(device, VIRTIO_RING_F_EVENT_IDX)
	            ? !vring_need_event(rings.available[RING_ENTRIES + queue->size], queue->published, before)
	            : rings.available[RING_FLAGS] & VRING_AVAIL_F_NO_INTERRUPT)
		return;
	device->state.interrupt_status |= INTERRUPT_QUEUE;
	pci_interrupt(machine, &device->pci, queue->vector);
}

void virtqueue_serve_later(struct machine *machine, struct virtio *device, unsigned int index)
{
	device->state.queues[index].backlog = true;
	loop_wake(machine->loop);
}

void virtqueue_serve(struct machine *machine, struct virtio *device, unsigned int index,
                     uint32_t (*serve)(struct machine *, struct virtio *, struct chain *))
{
	int64_t deadline = now_ns() + SERVE_NS;
	struct chain chain;
	bool late = false;

	while (!late && !device->worker.job && virtqueue_pop(machine, device, index, &chain)) {
		const uint32_t written = serve(machine, device, &chain);

		if (device->worker.job) {
			virtqueue_unpop(device, index, 1);
			worker_start(machine, device);
		} else {
			virtqueue_push(machine, device, index, chain.head, written);
			device->worker.has_result = false;
		}
		late = now_ns() > deadline;
	}
	device->state.queues[index].backlog |= device->worker.job != NULL;
	virtqueue_publish(machine, device, index);
	if (late)
		virtqueue_serve_later(machine, device, index);
}

/* Copies to `to` or from `from`, whichever is given. */
static size_t advance(struct buffers *buffers, char *to, const char *from, size_t size)
{
	size_t total = MIN(size, buffers->size);

	for (size_t done = 0; done < total;) {
		struct iovec *part = buffers->parts;
		size_t length = MIN(total - done, part->iov_len);

		if (to)
			memcpy(to + done, part->iov_base, length);
		if (from)
			memcpy(part->iov_base, from + done, length);
		done += length;
		*part = (struct iovec){ (char *)part->iov_base + length, part->iov_len - length };
		if (!part->iov_len) {
			buffers->parts++;
			buffers->count--;
		}
	}
	buffers->size -= total;
	return total;
}

size_t buffers_take(struct buffers *buffers, void *to, size_t size)
{
	return advance(buffers, to, NULL, size);
}

size_t buffers_put(struct buffers *buffers, const void *from, size_t size)
{
	return advance(buffers, NULL, from, size);
}

size_t buffers_skip(struct buffers *buffers, size_t size)
{
	return advance(buffers, NULL, NULL, size);
}

void buffers_limit(struct buffers *buffers, size_t size)
{
	while (buffers->size > size) {
		struct iovec *last = &buffers->parts[buffers->count - 1];
		size_t length = MIN(buffers->size - size, last->iov_len);

		last->iov_len -= length;
		buffers->size -= length;
		buffers->count -= !last->iov_len;
	}
}
