#include "devices/virtio/transport.h"

#include <inttypes.h>
#include <linux/pci_regs.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_pci.h>
#include <linux/virtio_ring.h>
#include <string.h>

#include "base/util.h"
#include "devices/machine.h"

enum { VENDOR = 0x1af4, FIRST_DEVICE_ID = 0x1040 };
enum { CLASS_STORAGE = 0x018000, CLASS_ETHERNET = 0x020000, CLASS_OTHER = 0xff0000 };
enum { COMMON_AT = 0, ISR_AT = 0x100, CONFIG_AT = 0x200 };

static uint64_t offered_features(const struct virtio *device)
{
	return device->features | FEATURE(VIRTIO_F_VERSION_1) | FEATURE(VIRTIO_RING_F_EVENT_IDX) |
	       FEATURE(VIRTIO_RING_F_INDIRECT_DESC);
}

static void reset_state(struct virtio_state *state)
{
	*state = (struct virtio_state){ .config_vector = VIRTIO_MSI_NO_VECTOR };
	for (size_t i = 0; i < VIRTIO_MAX_QUEUES; i++)
		state->queues[i] =
			(struct virtqueue){ .size = VIRTQUEUE_MAX_SIZE, .vector = VIRTIO_MSI_NO_VECTOR };
}

/* All queues share one notification address, so the multiplier that follows that capability is 0. */
static void describe(struct virtio *device, uint8_t type, uint8_t bar, uint32_t offset, uint32_t length)
{
	struct virtio_pci_notify_cap capability = {
		.cap = { .cap_vndr = PCI_CAP_ID_VNDR,
		         .cap_len = type == VIRTIO_PCI_CAP_NOTIFY_CFG ? sizeof(capability)
		                                                      : sizeof(capability.cap),
		         .cfg_type = type,
		         .bar = bar,
		         .offset = offset,
		         .length = length },
	};

	pci_add_capability(&device->pci, &capability, capability.cap.cap_len);
}

/* Notifications go to a port, because KVM must decode the instruction behind an access to memory. */
void transport_init(const struct machine *machine, struct virtio *device)
{
	uint16_t id = device->type->id;
	struct pci_identity identity = { VENDOR, FIRST_DEVICE_ID + id,
		                         id == VIRTIO_ID_BLOCK ? CLASS_STORAGE
		                         : id == VIRTIO_ID_NET ? CLASS_ETHERNET
		                                               : CLASS_OTHER };

	pci_function_init(&device->pci, machine->board, device->place + 1, &identity);
	describe(device, VIRTIO_PCI_CAP_COMMON_CFG, PCI_MEMORY_BAR, COMMON_AT,
	         sizeof(struct virtio_pci_common_cfg));
	describe(device, VIRTIO_PCI_CAP_ISR_CFG, PCI_MEMORY_BAR, ISR_AT, 1);
	describe(device, VIRTIO_PCI_CAP_NOTIFY_CFG, PCI_PORT_BAR, 0, sizeof(uint32_t));
	if (device->config_size)
		describe(device, VIRTIO_PCI_CAP_DEVICE_CFG, PCI_MEMORY_BAR, CONFIG_AT, device->config_size);
	reset_state(&device->state);
}

static struct virtqueue *selected_queue(struct virtio *device)
{
	uint16_t index = device->state.queue_select;

	return index < device->type->queue_count ? &device->state.queues[index] : NULL;
}

static uint32_t half(uint64_t value, uint32_t which)
{
	return which < 2 ? value >> 32 * which : 0;
}

static void set_half(uint64_t *target, uint32_t which, uint32_t value)
{
	if (which < 2)
		memcpy((char *)target + which * sizeof(value), &value, sizeof(value));
}

static uint64_t read_bytes(const void *from, size_t total, uint64_t offset, unsigned int size)
{
	uint64_t value = 0;

	if (offset < total)
		memcpy(&value, (const char *)from + offset, MIN(size, total - offset));
	return value;
}

static uint64_t read_common(struct virtio *device, uint64_t offset, unsigned int size)
{
	const struct virtio_state *state = &device->state;
	const struct virtqueue *queue = selected_queue(device) ?: &(struct virtqueue){ 0 };
	struct virtio_pci_common_cfg common = {
		.device_feature_select = state->device_feature_select,
		.device_feature = half(offered_features(device), state->device_feature_select),
		.guest_feature_select = state->driver_feature_select,
		.guest_feature = half(state->features, state->driver_feature_select),
		.msix_config = state->config_vector,
		.num_queues = device->type->queue_count,
		.device_status = state->status,
		.config_generation = state->generation,
		.queue_select = state->queue_select,
		.queue_size = queue->size,
		.queue_msix_vector = queue->vector,
		.queue_enable = queue->enabled,
		.queue_desc_lo = queue->descriptors,
		.queue_desc_hi = half(queue->descriptors, 1),
		.queue_avail_lo = queue->available,
		.queue_avail_hi = half(queue->available, 1),
		.queue_used_lo = queue->used,
		.queue_used_hi = half(queue->used, 1),
	};

	return read_bytes(&common, sizeof(common), offset, size);
}

uint64_t transport_read(struct virtio *device, uint64_t offset, unsigned int size)
{
	uint8_t causes = device->state.interrupt_status;

	if (offset >= CONFIG_AT)
		return read_bytes(device->config, device->config_size, offset - CONFIG_AT, size);
	if (offset != ISR_AT)
		return read_common(device, offset - COMMON_AT, size);
	device->state.interrupt_status = 0;
	return causes;
}

void transport_notify(struct machine *machine, struct virtio *device, uint64_t queue)
{
	if (queue < device->type->queue_count && virtio_is_driven(device) &&
	    device->state.queues[queue].enabled)
		device->type->notify(machine, device, queue);
}

/* A driver may fill its queues, and notify, before it says that it is ready. */
static void set_status(struct machine *machine, struct virtio *device, uint8_t status)
{
	struct virtio_state *state = &device->state;
	bool was_driven = virtio_is_driven(device);

	if (!status) {
		reset_state(state);
		worker_drop_result(&device->worker);
		device->type->reset(machine, device);
		return;
	}
	if (state->features & ~offered_features(device) || !virtio_has_feature(device, VIRTIO_F_VERSION_1))
		status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
	state->status |= status;
	for (unsigned int queue = 0; !was_driven && queue < device->type->queue_count; queue++)
		transport_notify(machine, device, queue);
}

static uint16_t checked_vector(uint32_t vector)
{
	return vector < PCI_MAX_VECTORS ? vector : VIRTIO_MSI_NO_VECTOR;
}

static bool is_queue_size(uint32_t size)
{
	return size && size <= VIRTQUEUE_MAX_SIZE && powerof2(size);
}

/* A queue's place and size are fixed once it is enabled. */
static void write_queue(struct virtqueue *queue, uint64_t offset, uint32_t value)
{
	uint64_t *rings[] = { &queue->descriptors, &queue->available, &queue->used };

	if (offset == VIRTIO_PCI_COMMON_Q_MSIX)
		queue->vector = checked_vector(value);
	else if (queue->enabled)
		return;
	else if (offset == VIRTIO_PCI_COMMON_Q_SIZE && is_queue_size(value))
		queue->size = value;
	else if (offset == VIRTIO_PCI_COMMON_Q_ENABLE)
		queue->enabled = value;
	else if (offset >= VIRTIO_PCI_COMMON_Q_DESCLO && offset <= VIRTIO_PCI_COMMON_Q_USEDHI)
		set_half(rings[(offset - VIRTIO_PCI_COMMON_Q_DESCLO) / 8], offset / 4 % 2, value);
}

static void write_common(struct machine *machine, struct virtio *device, uint64_t offset, uint32_t value)
{
	struct virtio_state *state = &device->state;

	switch (offset) {
	case VIRTIO_PCI_COMMON_DFSELECT:
		state->device_feature_select = value;
		break;
	case VIRTIO_PCI_COMMON_GFSELECT:
		state->driver_feature_select = value;
		break;
	case VIRTIO_PCI_COMMON_GF:
		if (!(state->status & VIRTIO_CONFIG_S_FEATURES_OK))
			set_half(&state->features, state->driver_feature_select, value);
		break;
	case VIRTIO_PCI_COMMON_MSIX:
		state->config_vector = checked_vector(value);
		break;
	case VIRTIO_PCI_COMMON_STATUS:
		set_status(machine, device, value);
		break;
	case VIRTIO_PCI_COMMON_Q_SELECT:
		state->queue_select = value;
		break;
	default:
		if (selected_queue(device))
			write_queue(selected_queue(device), offset, value);
	}
}

void transport_write(struct machine *machine, struct virtio *device, uint64_t offset, unsigned int size,
                     uint64_t value)
{
	if (offset < ISR_AT) {
		write_common(machine, device, offset - COMMON_AT, value);
		if (size == sizeof(value))
			write_common(machine, device, offset - COMMON_AT + sizeof(uint32_t), half(value, 1));
	} else if (offset >= CONFIG_AT + device->writable_start &&
	           offset + size <= CONFIG_AT + device->writable_end) {
		memcpy((char *)device->config + offset - CONFIG_AT, &value, size);
	}
}

static void archive_vector(uint16_t *vector, struct archive *archive)
{
	archive_field(archive, *vector);
	archive_expect(archive, *vector == checked_vector(*vector), "interrupt vector");
}

static void archive_queue_size(void *whole, struct archive *archive)
{
	struct virtqueue *queue = whole;

	archive_field(archive, queue->size);
	archive_expect(archive, is_queue_size(queue->size), "queue size");
}

static void archive_queue_vector(void *queue, struct archive *archive)
{
	archive_vector(&((struct virtqueue *)queue)->vector, archive);
}

/* A ring's place is checked each time that it is used. */
static const struct field virtqueue_fields[] = {
	SAVED(virtqueue, descriptors, 1),
	SAVED(virtqueue, available, 1),
	SAVED(virtqueue, used, 1),
	SAVED_BY(virtqueue, size, 1, archive_queue_size),
	SAVED_BY(virtqueue, vector, 1, archive_queue_vector),
	SAVED(virtqueue, next_available, 1),
	SAVED(virtqueue, next_used, 1),
	SAVED(virtqueue, published, 1),
	SAVED(virtqueue, enabled, 1),
	SAVED(virtqueue, backlog, 1),
	NOT_SAVED(),
};

static void archive_config_vector(void *state, struct archive *archive)
{
	archive_vector(&((struct virtio_state *)state)->config_vector, archive);
}

/* The queues come last, so the features can be checked here too. */
static void archive_queues(void *whole, struct archive *archive)
{
	struct virtio_state *state = whole;
	const struct virtio *device = container_of(state, struct virtio, state);

	for (unsigned int queue = 0; queue < device->type->queue_count; queue++)
		archive_fields(archive, &state->queues[queue], virtqueue_fields);
	if (state->status & VIRTIO_CONFIG_S_FEATURES_OK && state->features & ~offered_features(device))
		archive_fail(archive,
		             "the guest uses features of its %s device that this one lacks (%#" PRIx64
		             "); give it one like the one that it had",
		             device->type->name, state->features & ~offered_features(device));
}

static const struct field virtio_state_fields[] = {
	SAVED(virtio_state, features, 1),
	SAVED(virtio_state, device_feature_select, 1),
	SAVED(virtio_state, driver_feature_select, 1),
	SAVED_BY(virtio_state, config_vector, 1, archive_config_vector),
	SAVED(virtio_state, queue_select, 1),
	SAVED(virtio_state, status, 1),
	SAVED(virtio_state, generation, 1),
	SAVED(virtio_state, interrupt_status, 1),
	SAVED_BY(virtio_state, queues, 1, archive_queues),
	NOT_SAVED(),
};

const struct field virtio_fields[] = {
	SAVED_AS(virtio, pci, 1, pci_function_fields),
	SAVED_AS(virtio, state, 1, virtio_state_fields),
	NOT_SAVED(type, place, features, config, config_size, writable_start, writable_end, checkpoint,
	          worker),
};
