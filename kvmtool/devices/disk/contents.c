#include "devices/disk/contents.h"

#include "base/util.h"
#include "devices/disk/block.h"

struct delivery {
	disk_sink *sink;
	void *context;
	size_t disk;
	struct error *error;
	bool refused;
};

static struct store *writable_store(const struct virtio_bus *bus, size_t index)
{
	struct block *block = block_find(bus, index);

	return block && !block_is_read_only(block) ? &block->store : NULL;
}

void disks_writable_sizes(const struct virtio_bus *bus, uint64_t sizes[DISKS_MAX])
{
	for (size_t i = 0; i < DISKS_MAX; i++) {
		const struct store *store = writable_store(bus, i);

		sizes[i] = store ? store->image.size : 0;
	}
}

static int deliver(void *context, uint64_t at, const void *bytes, uint64_t size)
{
	struct delivery *to = context;

	to->refused = to->sink(to->context, to->disk, at, bytes, size, to->error) < 0;
	return to->refused ? -1 : 0;
}

static int copy(const struct virtio_bus *bus, struct delivery to, bool all)
{
	const struct copy_target target = { .take = deliver, .context = &to, .blank = all };

	for (to.disk = 0; to.disk < DISKS_MAX; to.disk++) {
		struct store *store = writable_store(bus, to.disk);
		struct stack stack;
		uint64_t at = 0;

		if (!store)
			continue;
		if (!all && !store->changes.map)
			return fail(to.error, "the changes to disk %zu were not recorded; try again",
			            to.disk);
		stack = store_stack(store);
		if ((all ? stack_copy(&stack, &target, &at, UINT64_MAX)
		         : store_copy_changes(store, &target)) < 0)
			return to.refused ? -1 : fail_errno(to.error, "cannot read disk %zu", to.disk);
	}
	return 0;
}

int disks_copy_all(const struct virtio_bus *bus, disk_sink *sink, void *context, struct error *error)
{
	return copy(bus, (struct delivery){ .sink = sink, .context = context, .error = error }, true);
}

int disks_copy_changes(const struct virtio_bus *bus, disk_sink *sink, void *context, struct error *error)
{
	return copy(bus, (struct delivery){ .sink = sink, .context = context, .error = error }, false);
}

int disks_note_changes(const struct virtio_bus *bus, struct error *error)
{
	for (size_t i = 0; i < DISKS_MAX; i++) {
		struct store *store = writable_store(bus, i);

		if (store && changes_start(&store->changes, store->image.size) < 0)
			return fail_errno(error, "cannot record the changes to disk %zu", i);
	}
	return 0;
}

void disks_stop_noting(const struct virtio_bus *bus)
{
	struct block *block;

	for (size_t i = 0; (block = block_find(bus, i)); i++)
		changes_stop(&block->store.changes);
}
