#include "devices/disk/plan.h"

#include <errno.h>
#include <limits.h>

#include "base/util.h"
#include "devices/disk/block.h"
#include "devices/disk/spec.h"
#include "storage/seal.h"

struct disk_plan {
	bool read_only;
	uint64_t size;

	/* Only for a read-only disk */
	char path[PATH_MAX];
	struct seal seal;
};

static void archive_plan(struct archive *archive, struct disk_plan *plan)
{
	archive_bool(archive, &plan->read_only);
	archive_field(archive, plan->size);
	archive_expect(archive, plan->size && plan->size % SECTOR == 0 && plan->size <= IMAGE_MAX_SIZE,
	               "disk size");
	if (!plan->read_only)
		return;
	archive_text(archive, plan->path, sizeof(plan->path));
	archive_expect(archive, *plan->path == '/', "disk path");
	archive_field(archive, plan->seal.hash);
	archive_field(archive, plan->seal.stamp);
}

void disk_save_plan(struct virtio *device, struct archive *archive)
{
	const struct block *block = container_of(device, struct block, virtio);
	const struct image *image = &block->store.image;
	struct disk_plan plan = { .read_only = block_is_read_only(block), .size = image->size };

	if (plan.read_only) {
		copy_text(plan.path, image->path);
		if (seal_make(&plan.seal, image) < 0)
			archive_fail(archive, "cannot read the read-only disk %s: %s", image->path,
			             errno == ESTALE ? "it is changing; end the program that writes to it"
			                             : strerror(errno));
	}
	archive_plan(archive, &plan);
}

static size_t disks_count_read_only(const struct virtio_bus *bus)
{
	const struct block *block;
	size_t count = 0;

	for (size_t i = 0; (block = block_find(bus, i)); i++)
		count += block_is_read_only(block);
	return count;
}

static int fail_changed(const char *path, struct error *error)
{
	return fail(
		error,
		"the read-only disk %s has changed since the VM was saved; give -d a copy of it as it was",
		path);
}

static int open_sealed(struct store *store, const struct disk_plan *plan, const char *path, bool direct,
                       bool chosen, struct error *error)
{
	int matches;

	if (store_open(store, path, STORE_READ_ONLY, direct, error) < 0)
		return -1;
	matches = store->image.size == plan->size ? seal_matches(&plan->seal, &store->image, chosen) : 0;
	if (matches < 0)
		return fail_errno(error, "cannot read the disk %s", path);
	return matches ? 0 : fail_changed(path, error);
}

static int open_granted(struct store *store, const struct disk_plan *plan, const char *spec,
                        struct error *error)
{
	struct disk_options options = { 0 };
	char path[PATH_MAX + sizeof(",ro,direct")];

	copy_text(path, spec);
	if (disk_spec_parse(path, &options, error) < 0)
		return -1;
	if (options.mode == STORE_COW)
		return fail(error, "-d only says where a saved VM's read-only disk is now; leave ,cow off %s",
		            path);
	return open_sealed(store, plan, path, options.direct, true, error);
}

/* Just to open or read a device, or a file in /proc, may block or change something. */
static int open_named(struct store *store, const struct disk_plan *plan, struct error *error)
{
	struct stat file;

	if (stat(plan->path, &file) < 0)
		return fail(error, "cannot find the read-only disk %s: %s; say where it is with -d",
		            plan->path, strerror(errno));
	if (!S_ISREG(file.st_mode))
		return fail(
			error,
			"the read-only disk %s is not a plain file; if the guest is to read it, give it with -d",
			plan->path);
	if ((uint64_t)file.st_size / SECTOR != plan->size / SECTOR)
		return fail_changed(plan->path, error);
	return open_sealed(store, plan, plan->path, false, false, error);
}

static int load(struct virtio_bus *bus, const struct grants *grants, const struct disk_plan *plan,
                struct error *error)
{
	size_t next = disks_count_read_only(bus);
	struct block *block = block_create(bus, error);
	int result;

	if (!block)
		return -1;
	if (!plan->read_only)
		result = store_open_part(&block->store, grants->disk_file, grants->disk_at[block->index],
		                         plan->size, error);
	else if (next < grants_for(grants, "disk")->count)
		result = open_granted(&block->store, plan, grants_for(grants, "disk")->items[next], error);
	else
		result = open_named(&block->store, plan, error);
	block_describe(block, plan->read_only);
	return result;
}

void disk_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	struct disk_plan plan = { 0 };
	struct error error;

	archive_plan(archive, &plan);
	if (!archive->failed && load(bus, grants, &plan, &error) < 0)
		archive_fail(archive, "%s", error.text);
}

void disks_refuse_unused_grants(const struct virtio_bus *bus, const struct grants *grants,
                                struct archive *archive)
{
	const struct texts *given = grants_for(grants, "disk");
	const size_t used = disks_count_read_only(bus);

	if (given->count > used)
		archive_fail(archive, "the saved VM has no read-only disk for -d %.200s; leave that out",
		             given->items[used]);
}
