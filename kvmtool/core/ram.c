#include "core/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/util.h"

int ram_map_anonymous(const struct ram_config *config, uint8_t **host, struct error *error)
{
	/* A huge page spans as much as a page of 8-byte table entries does. */
	const size_t huge = host_page() * (host_page() / sizeof(uint64_t));
	uint8_t *base = mmap(NULL, config->size + huge, PROT_READ | PROT_WRITE,
	                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t lead = -(uintptr_t)base % huge;

	if (base == MAP_FAILED)
		return fail_errno(error, "cannot map %" PRIu64 " MiB of RAM", config->size / MIB);
	*host = base + lead;
	if (lead)
		munmap(base, lead);
	munmap(*host + config->size, huge - lead);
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
	*host = mmap(NULL, config->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_POPULATE, fd, 0);
	close(fd);
	if (*host == MAP_FAILED)
		return fail(error, "%s has under %" PRIu64 " MiB of free huge pages; raise vm.nr_hugepages",
		            config->hugetlbfs, config->size / MIB);
	return 0;
}

static uint64_t size_below_hole(const struct ram_config *config)
{
	return config->hole_end ? MIN(config->size, config->hole_start) : config->size;
}

uint64_t ram_config_end(const struct ram_config *config)
{
	const uint64_t above = config->size - size_below_hole(config);

	return above ? config->hole_end + above : config->size;
}

int ram_create(struct ram *ram, const struct ram_config *config, struct error *error)
{
	uint64_t low = size_below_hole(config);
	uint8_t *host;

	if (config->size % host_page())
		return fail(error,
		            "this host has pages of %" PRIu64
		            " KiB, so the size of RAM must be a multiple of that",
		            host_page() / KIB);
	if ((config->hugetlbfs ? map_hugetlbfs : ram_map_anonymous)(config, &host, error) < 0)
		return -1;
	madvise(host, config->size, MADV_DONTDUMP);
	*ram = (struct ram){ .huge_pages = config->huge_pages, .hugetlbfs = config->hugetlbfs };
	if (low)
		ram->regions[ram->count++] = (struct ram_region){ 0, low, host };
	if (config->size > low)
		ram->regions[ram->count++] =
			(struct ram_region){ config->hole_end, config->size - low, host + low };
	return 0;
}

void ram_destroy(struct ram *ram)
{
	if (ram->count)
		munmap(ram->regions[0].host, ram_size(ram));
	if (ram->file.is_open)
		close(ram->file.fd);
	free(ram->holes);
}

void ram_allow_huge_pages(const struct ram *ram, bool allow)
{
	if (ram->huge_pages && !ram->holes)
		madvise(ram->regions[0].host, ram_size(ram), allow ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void *ram_map_scratch(size_t size)
{
	void *start =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (start == MAP_FAILED || madvise(start, size, MADV_DONTFORK) < 0)
		return NULL;
	madvise(start, size, MADV_NOHUGEPAGE);
	return start;
}

void ram_note_written(struct ram *ram, uint32_t page)
{
	if (ram->touched.bits)
		page_set_add(&ram->touched, page);
	if (ram->watched)
		bit_set(ram->watched, page);
}

uint64_t ram_address(const struct ram *ram, uint64_t offset)
{
	const struct ram_region *region = ram->regions;

	for (; offset >= region->size; region++)
		offset -= region->size;
	return region->address + offset;
}

uint64_t ram_size(const struct ram *ram)
{
	uint64_t size = 0;

	for (size_t i = 0; i < ram->count; i++)
		size += ram->regions[i].size;
	return size;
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

void *ram_to_write(struct ram *ram, uint64_t address, uint64_t size)
{
	uint8_t *host = ram_at(ram, address, size);
	uint64_t start;

	if (!host || !size || !(ram->touched.bits || ram->watched))
		return host;
	start = host - ram->regions[0].host;
	for (uint64_t page = start / host_page(); page * host_page() < start + size; page++)
		ram_note_written(ram, page);
	return host;
}
