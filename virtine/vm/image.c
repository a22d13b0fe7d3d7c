#include "vm/image.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/util.h"

/* Only holes of a certain size part two extents, so there cannot be too many. */
static void find_extents(struct image *image)
{
	const uint64_t least_hole = howmany(image->layout.size, IMAGE_EXTENTS);
	struct extent *last = NULL;

	for (off_t start, end = 0; (start = lseek(image->fd, end, SEEK_DATA)) >= 0;) {
		end = lseek(image->fd, start, SEEK_HOLE);
		if (!last || start - last->end >= least_hole) {
			last = &image->extents[image->extent_count++];
			last->start = start;
		}
		last->end = end;
	}
}

int image_create(struct image *image, struct address_space *from, struct error *error)
{
	struct rlimit limit;
	void *bytes;

	*image = (struct image){ .fd = memfd_create("virtine", MFD_CLOEXEC), .layout = *from };
	image->layout.host = NULL;
	/* The limit holds for a file in memory too, and to pass it would raise SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < from->size)
		return fail(error,
		            "the snapshot needs a file of %lu MiB; raise ulimit -f, or lower the memory",
		            howmany(from->size, MIB));
	if (image->fd < 0 || space_save(from, image->fd) < 0)
		return fail_errno(error, "cannot store the snapshot");
	bytes = mmap(NULL, from->size, PROT_READ, MAP_SHARED, image->fd, 0);
	if (bytes == MAP_FAILED)
		return fail_errno(error, "cannot map the snapshot");
	madvise(bytes, from->size, MADV_DONTDUMP);
	image->bytes = bytes;
	find_extents(image);
	return 0;
}

void image_destroy(struct image *image)
{
	if (image->bytes)
		munmap((void *)image->bytes, image->layout.size);
	fd_close(&image->fd);
}

int image_map(const struct image *image, struct address_space *space, struct error *error)
{
	if (!space->host) {
		*space = image->layout;
		space->host = ram_map_scratch(space->size);
	}
	if (!space->host)
		return fail_errno(error, "cannot map the guest's memory");
	for (const struct extent *part = image->extents; part < image->extents + image->extent_count; part++)
		if (mmap(space->host + part->start, part->end - part->start, PROT_READ | PROT_WRITE,
		         MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, image->fd, part->start) == MAP_FAILED)
			return fail_errno(error, "cannot map the snapshot");
	if (madvise(space->host, space->size, MADV_DONTFORK) < 0)
		return fail_errno(error, "cannot keep the guest's memory from child processes");
	madvise(space->host, space->size, MADV_DONTDUMP);
	return 0;
}
