#include "vm/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "x86/layout.h"

#define HUGE_PAGE_SIZE (2 * MIB)
#define ADVICE_COLLAPSE 25 /* MADV_COLLAPSE, from Linux 6.1 */

static int map_anonymous(const struct ram_config *config, uint8_t **host, struct error *error)
{
	uint8_t *base = mmap(NULL, config->size + HUGE_PAGE_SIZE, PROT_READ | PROT_WRITE,
	                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t lead = -(uintptr_t)base % HUGE_PAGE_SIZE;

	if (base == MAP_FAILED)
		return fail_errno(error, "cannot map %" PRIu64 " MiB of RAM", config->size / MIB);
	*host = base + lead;
	if (lead)
		munmap(base, lead);
	munmap(*host + config->size, HUGE_PAGE_SIZE - lead);
	/* A host without transparent huge pages refuses this, and loses only speed. */
	madvise(*host, config->size, config->huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	return 0;
}

static int map_hugetlbfs(const struct ram_config *config, uint8_t **host, struct error *error)
{
	struct statfs mount;
	int fd;

	if (statfs(config->hugetlbfs, &mount) < 0 || mount.f_type != HUGETLBFS_MAGIC)
		return fail(error,
		            "%s is not a hugetlbfs mount; give --hugetlbfs one, such as /dev/hugepages",
		            config->hugetlbfs);
	if (config->size % mount.f_bsize)
		return fail(error, "%s has pages of %" PRIu64 " MiB; make --mem a multiple of that",
		            config->hugetlbfs, mount.f_bsize / MIB);
	fd = open(config->hugetlbfs, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_errno(error, "--hugetlbfs needs a writable mount: %s", config->hugetlbfs);
	*host = mmap(NULL, config->size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	close(fd);
	if (*host == MAP_FAILED)
		return fail(error, "%s has under %" PRIu64 " MiB of free huge pages; raise vm.nr_hugepages",
		            config->hugetlbfs, config->size / MIB);
	return 0;
}

int ram_create(struct ram *ram, const struct ram_config *config, struct error *error)
{
	uint64_t low = MIN(config->size, MMIO_HOLE_START);
	uint8_t *host;

	if ((config->hugetlbfs ? map_hugetlbfs : map_anonymous)(config, &host, error) < 0)
		return -1;
	madvise(host, config->size, MADV_DONTDUMP);
	*ram = (struct ram){ .regions = { { 0, low, host } }, .count = 1, .huge_pages = config->huge_pages };
	if (config->size > low)
		ram->regions[ram->count++] =
			(struct ram_region){ MMIO_HOLE_END, config->size - low, host + low };
	return 0;
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1);
}

/*
 * Hosts seldom give files in memory huge pages unasked. MADV_COLLAPSE does so for a mapped range that has one
 * page. Where it fails, clones only fault more often.
 */
static int copy_to_file(const struct ram *ram, int file, uint8_t *view, uint64_t size, uint64_t *held)
{
	for (uint64_t at = 0; at < size; at += HUGE_PAGE_SIZE) {
		uint8_t *chunk = ram->regions[0].host + at;
		size_t length = MIN(size - at, HUGE_PAGE_SIZE);

		if (!is_zero(chunk, length)) {
			if (ram->huge_pages && pwrite(file, chunk, 1, (off_t)at) == 1)
				madvise(view + at, length, ADVICE_COLLAPSE);
			errno = ENOMEM;
			if (pwrite(file, chunk, length, (off_t)at) != (ssize_t)length)
				return -1;
			*held += length;
		}
		/* The source need no longer copy these pages when it writes to them. */
		madvise(chunk, length, MADV_DONTNEED);
	}
	return 0;
}

/* The regions lie end to end in the host's memory. */
int ram_freeze(const struct ram *ram, uint64_t *held, struct error *error)
{
	const struct ram_region *last = &ram->regions[ram->count - 1];
	uint8_t *host = ram->regions[0].host, *view;
	struct ram_config room = { .size = last->host + last->size - host, .huge_pages = ram->huge_pages };
	int file, result = 0;

	if (map_anonymous(&room, &view, error) < 0)
		return -1;
	*held = 0;
	file = memfd_create("lkvm-template", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (file < 0 || ftruncate(file, (off_t)room.size) < 0 ||
	    mmap(view, room.size, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED ||
	    copy_to_file(ram, file, view, room.size, held) < 0 || munmap(view, room.size) < 0 ||
	    fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
	    mmap(host, room.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) ==
	            MAP_FAILED)
		result = fail_errno(error, "cannot freeze the guest's RAM");
	madvise(host, room.size, MADV_DONTDUMP);
	fd_close(&file);
	return result;
}

void *ram_at(const struct ram *ram, uint64_t address, uint64_t size)
{
	for (size_t i = 0; i < ram->count; i++) {
		const struct ram_region *region = &ram->regions[i];
		uint64_t offset = address - region->address;

		if (address >= region->address && offset <= region->size && size <= region->size - offset)
			return region->host + offset;
	}
	return NULL;
}
