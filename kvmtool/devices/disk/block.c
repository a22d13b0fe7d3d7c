#include "devices/disk/block.h"

#include <errno.h>
#include <linux/virtio_ids.h>
#include <string.h>

#include "base/util.h"
#include "devices/disk/disk.h"
#include "devices/disk/plan.h"
#include "devices/machine.h"
#include "devices/virtio/plain.h"

/* They bound the time for which one request holds the VM's lock. */
enum {
	MAX_SEGMENTS = VIRTQUEUE_MAX_SIZE - 2,
	MAX_SEGMENT_BYTES = 256 << 10,
	MAX_ERASED_SECTORS = (1 << 30) / SECTOR,
	MAX_ZEROED_SECTORS = (32 << 20) / SECTOR, /* some file systems need the zeros written */
	HOST_BLOCK_SECTORS = 4096 / SECTOR,
};

static struct block *block_of(struct virtio *device)
{
	return container_of(device, struct block, virtio);
}

struct block *block_find(const struct virtio_bus *bus, size_t index)
{
	return (struct block *)virtio_find(bus, &block_type, index);
}

bool block_is_read_only(const struct block *block)
{
	return block->virtio.features & FEATURE(VIRTIO_BLK_F_RO);
}

static uint8_t status_of(struct machine *machine, struct block *block, int result)
{
	if (result == 0)
		return VIRTIO_BLK_S_OK;
	if (errno != block->last_error) {
		struct error error;

		error_set_errno(&error, "An I/O error on disk %u", block->index);
		block->last_error = error.code;
		machine_notice(
			machine, "%s%s", error.text,
			error.code == EFBIG
				? "; a layer is as long as its disk, so raise the limit on a file's size (ulimit -f), or use a file system that has larger files"
				: "");
	}
	return VIRTIO_BLK_S_IOERR;
}

static bool is_inside(const struct block *block, uint64_t sector, uint64_t count)
{
	return sector <= block->config.capacity && count <= block->config.capacity - sector;
}

static bool can_transfer(const struct block *block, uint64_t sector, size_t size)
{
	return size % SECTOR == 0 && size <= MAX_SEGMENTS * MAX_SEGMENT_BYTES &&
	       is_inside(block, sector, size / SECTOR);
}

static struct slice all_of(const struct buffers *buffers)
{
	return (struct slice){ buffers->parts, 0, buffers->size };
}

static void tell_of_memory(struct machine *machine, struct block *block)
{
	const struct store *store = &block->store;

	if (block->has_told_of_memory || !store->count || !store->layers[store->count - 1]->in_memory)
		return;
	block->has_told_of_memory = true;
	machine_notice(machine, "Writes to disk %u now take memory, since %s was removed or cannot be used",
	               block->index, store->scratch);
}

/* A driver that cannot ask for a flush counts on each write being durable. */
static uint8_t finish_change(struct machine *machine, struct block *block, int result)
{
	if (result == 0)
		tell_of_memory(machine, block);
	if (result == 0 && !virtio_has_feature(&block->virtio, VIRTIO_BLK_F_FLUSH))
		result = store_flush(&block->store);
	return status_of(machine, block, result);
}

static uint8_t erase(struct machine *machine, struct block *block, struct buffers *data, bool discard)
{
	struct virtio_blk_discard_write_zeroes range;
	enum erasure how;

	if (data->size != sizeof(range))
		return VIRTIO_BLK_S_IOERR;
	buffers_take(data, &range, sizeof(range));
	if (range.flags & ~(discard ? 0 : VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP))
		return VIRTIO_BLK_S_UNSUPP;
	if (range.num_sectors > (discard ? MAX_ERASED_SECTORS : MAX_ZEROED_SECTORS) ||
	    !is_inside(block, range.sector, range.num_sectors))
		return VIRTIO_BLK_S_IOERR;
	how = discard ? ERASE_DISCARD : range.flags ? ERASE_ZERO_SPARSE : ERASE_ZERO;
	return finish_change(
		machine, block,
		store_erase(&block->store, range.sector * SECTOR, (uint64_t)range.num_sectors * SECTOR, how));
}

static uint8_t identify(const struct block *block, struct buffers *to)
{
	char serial[VIRTIO_BLK_ID_BYTES] = "";

	snprintf(serial, sizeof(serial), "lkvm-%u", block->index);
	buffers_put(to, serial, sizeof(serial));
	return VIRTIO_BLK_S_OK;
}

static uint8_t perform(struct machine *machine, struct block *block, const struct virtio_blk_outhdr *header,
                       struct buffers *from, struct buffers *to)
{
	bool read_only = block_is_read_only(block);

	switch (header->type) {
	case VIRTIO_BLK_T_IN:
		if (!can_transfer(block, header->sector, to->size))
			return VIRTIO_BLK_S_IOERR;
		return status_of(machine, block,
		                 store_read(&block->store, all_of(to), header->sector * SECTOR));
	case VIRTIO_BLK_T_OUT:
		if (read_only || !can_transfer(block, header->sector, from->size))
			return VIRTIO_BLK_S_IOERR;
		return finish_change(machine, block,
		                     store_write(&block->store, all_of(from), header->sector * SECTOR));
	case VIRTIO_BLK_T_DISCARD:
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return read_only ? VIRTIO_BLK_S_IOERR
		                 : erase(machine, block, from, header->type == VIRTIO_BLK_T_DISCARD);
	case VIRTIO_BLK_T_FLUSH:
		return status_of(machine, block, store_flush(&block->store));
	case VIRTIO_BLK_T_GET_ID:
		return identify(block, to);
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
}

static bool is_change(uint32_t type)
{
	return type == VIRTIO_BLK_T_OUT || type == VIRTIO_BLK_T_DISCARD || type == VIRTIO_BLK_T_WRITE_ZEROES;
}

static bool may_wait(const struct block *block, uint32_t type)
{
	const bool writes_through = !virtio_has_feature(&block->virtio, VIRTIO_BLK_F_FLUSH);

	if (!is_change(type))
		return type == VIRTIO_BLK_T_FLUSH && store_flush_may_wait(&block->store);
	return writes_through ? store_flush_may_wait(&block->store) : store_write_may_wait(&block->store);
}

/* Performs the queue's first request, and returns its status. It writes nothing to the guest's RAM. */
static int perform_in_worker(struct machine *machine, struct virtio *device, pthread_mutex_t *lock)
{
	struct block *block = block_of(device);
	struct virtio_blk_outhdr header;
	struct chain chain;
	uint8_t status = VIRTIO_BLK_S_IOERR;

	if (device->worker.is_stale || !virtqueue_pop(machine, device, 0, &chain))
		return VIRTIO_BLK_S_IOERR;
	virtqueue_unpop(device, 0, 1);
	if (buffers_take(&chain.readable, &header, sizeof(header)) != sizeof(header))
		return VIRTIO_BLK_S_IOERR;
	store_set_lock(&block->store, lock);
	if (is_change(header.type) && !block_is_read_only(block))
		store_prepare_write(&block->store);
	/* If the driver reset the device during that wait, it may have put the buffers to other use. */
	if (!device->worker.is_stale)
		status = perform(machine, block, &header, &chain.readable, &(struct buffers){ 0 });
	store_set_lock(&block->store, NULL);
	return status;
}

static uint32_t serve(struct machine *machine, struct virtio *device, struct chain *chain)
{
	struct buffers *to = &chain->writable;
	size_t size = to->size;
	struct virtio_blk_outhdr header;
	uint8_t *status;
	int result;

	if (!size) {
		virtio_break(machine, device, "a request has no room for its status");
		return 0;
	}
	status = (uint8_t *)to->parts[to->count - 1].iov_base + to->parts[to->count - 1].iov_len - 1;
	buffers_limit(to, size - 1);
	if (buffers_take(&chain->readable, &header, sizeof(header)) != sizeof(header))
		*status = VIRTIO_BLK_S_IOERR;
	else if (!may_wait(block_of(device), header.type) && !device->worker.has_result)
		*status = perform(machine, block_of(device), &header, &chain->readable, to);
	else if (worker_ask(&device->worker, perform_in_worker, &result))
		*status = result;
	return size;
}

static void block_notify(struct machine *machine, struct virtio *device, unsigned int queue)
{
	virtqueue_serve(machine, device, queue, serve);
}

static int block_quiesce(struct machine *machine, struct virtio *device, struct error *error)
{
	(void)machine, (void)error;
	store_freeze(&block_of(device)->store);
	return 0;
}

static void block_inherit(struct virtio *device, struct fd_list *keep)
{
	struct block *block = block_of(device);

	if (block->booted)
		store_disown(&block->store);
	store_list_descriptors(&block->store, keep);
}

static int block_attach(struct machine *machine, struct virtio *device, enum attach_reason reason,
                        struct error *error)
{
	(void)machine, (void)reason, (void)error;
	block_of(device)->booted = true;
	block_of(device)->last_error = 0;
	changes_stop(&block_of(device)->store.changes);
	return 0;
}

static int block_checkpoint(struct virtio *device, struct error *error)
{
	struct block *block = block_of(device);

	if (block->store.journal.folder >= 0)
		return fail(error, "disk %u writes to its image, which cannot be rewound; use a clone",
		            block->index);
	store_checkpoint(&block->store);
	return 0;
}

static int block_rewind(struct machine *machine, struct virtio *device, struct error *error)
{
	(void)machine, (void)error;
	store_rewind(&block_of(device)->store);
	return 0;
}

static void block_drop_state(struct virtio *device)
{
	store_drop_layers(&block_of(device)->store);
}

static void block_hand_over(struct virtio *device, struct archive *archive)
{
	virtio_hand_over_fields(device, archive);
	store_hand_over(&block_of(device)->store, archive);
}

static int block_finish(struct machine *machine, struct virtio *device, struct error *error)
{
	struct block *block = block_of(device);

	/* Only what is in layers has to be flushed before the end, and one flush must follow the other. */
	worker_drop_result(&device->worker);
	if (block->store.count)
		worker_await(machine, &device->worker);
	if (store_close(&block->store) < 0)
		return fail(error, "disk %u lost what the guest had not flushed: %s", block->index,
		            strerror(errno));
	return 0;
}

static void block_list_needs(struct virtio *device, struct host_needs *needs)
{
	struct store *store = &block_of(device)->store;

	needs->disks[needs->disk_count++] = store;
	needs->writes_images |= store->image.writer.fd >= 0;
}

static int block_create_all(struct virtio_bus *bus, const struct device_options *options, struct error *error)
{
	const struct texts *specs = &device_option(options, "disk")->texts;

	return disks_create(bus, specs->items, specs->count, !options->has_root, error);
}

/* A request leaves its queue only once it is done, so a disk has no state but its contents. */
static const struct field block_fields[] = {
	SAVED_AS(block, virtio, 1, virtio_fields),
	NOT_SAVED(config, index, booted, has_told_of_memory, last_error, store),
};

const struct virtio_type block_type = {
	.name = "disk",
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.flags = { { FLAG_TEXTS,
	             .flag = { 'd', "disk", "FILE[,ro][,cow][,direct]",
	                       .help = "a raw image, or a folder as the root; repeatable" },
	             .restore_value = "FILE,ro", .restore_help = "the next read-only disk; repeatable" } },
	.fields = block_fields,
	.create = block_create_all,
	.list_needs = block_list_needs,
	.notify = block_notify,
	.reset = virtio_do_nothing,
	.quiesce = block_quiesce,
	.inherit = block_inherit,
	.attach = block_attach,
	.finish = block_finish,
	.checkpoint = block_checkpoint,
	.rewind = block_rewind,
	.drop_state = block_drop_state,
	.hand_over = block_hand_over,
	.save_plan = disk_save_plan,
	.load_plan = disk_load_plan,
	.refuse_unused_grants = disks_refuse_unused_grants,
};

struct block *block_create(struct virtio_bus *bus, struct error *error)
{
	unsigned int index = 0;
	struct block *block;

	while (block_find(bus, index))
		index++;
	if (index == DISKS_MAX) {
		error_set(error, "a VM can have %d disks; leave some out", DISKS_MAX);
		return NULL;
	}
	block = virtio_create(bus, &block_type, sizeof(*block), error);
	if (block)
		block->index = index;
	return block;
}

void block_describe(struct block *block, bool read_only)
{
	block->config = (struct virtio_blk_config){
		.capacity = block->store.image.size / SECTOR,
		.size_max = MAX_SEGMENT_BYTES,
		.seg_max = MAX_SEGMENTS,
		.max_discard_sectors = MAX_ERASED_SECTORS,
		.max_discard_seg = 1,
		.discard_sector_alignment = HOST_BLOCK_SECTORS,
		.max_write_zeroes_sectors = MAX_ZEROED_SECTORS,
		.max_write_zeroes_seg = 1,
		.write_zeroes_may_unmap = true,
	};
	block->virtio.config = &block->config;
	block->virtio.config_size = sizeof(block->config);
	block->virtio.features =
		FEATURE(VIRTIO_BLK_F_SIZE_MAX) | FEATURE(VIRTIO_BLK_F_SEG_MAX) | FEATURE(VIRTIO_BLK_F_FLUSH) |
		(read_only ? FEATURE(VIRTIO_BLK_F_RO)
	                   : FEATURE(VIRTIO_BLK_F_DISCARD) | FEATURE(VIRTIO_BLK_F_WRITE_ZEROES));
}
