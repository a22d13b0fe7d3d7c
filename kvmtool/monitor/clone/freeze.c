#include "monitor/clone/freeze.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/util.h"
#include "core/pagemap.h"
#include "monitor/ram_file.h"

struct freezing {
	const struct ram *ram;
	uint64_t size, held;
	int file, pagemap;
	uint8_t *view; /* of the file */
	bool *holes;
};

static bool was_never_written(int pagemap, const uint8_t *chunk, size_t size)
{
	uint64_t entries[HUGE_PAGE_SIZE / GUEST_PAGE];
	size_t count = pagemap_read(pagemap, chunk, entries, size / host_page());

	for (size_t i = 0; i < count; i++)
		if (pagemap_is_private(entries[i]))
			return false;
	return count == size / host_page();
}

/* Reading a hole in an earlier template's file would fill it, for as long as that file lasts. */
static bool is_blank(const struct freezing *freezing, uint64_t at, size_t size)
{
	const uint8_t *chunk = freezing->ram->regions[0].host + at;
	const bool *holes = freezing->ram->holes;

	if (holes && holes[at / HUGE_PAGE_SIZE] && was_never_written(freezing->pagemap, chunk, size))
		return true;
	return is_zero(chunk, size);
}

/*
 * Hosts seldom give files in memory huge pages unasked. MADV_COLLAPSE does so for a mapped range that has one
 * page. Where it fails, clones only fault more often.
 */
static int copy_to_file(struct freezing *freezing)
{
	for (uint64_t at = 0; at < freezing->size; at += HUGE_PAGE_SIZE) {
		uint8_t *chunk = freezing->ram->regions[0].host + at;
		size_t length = MIN(freezing->size - at, HUGE_PAGE_SIZE);

		if (is_blank(freezing, at, length)) {
			freezing->holes[at / HUGE_PAGE_SIZE] = true;
		} else {
			if (freezing->ram->huge_pages && pwrite(freezing->file, chunk, 1, (off_t)at) == 1)
				madvise(freezing->view + at, length, ADVICE_COLLAPSE);
			errno = ENOMEM;
			if (pwrite(freezing->file, chunk, length, (off_t)at) != (ssize_t)length)
				return -1;
			freezing->held += length;
		}
		/* The source need no longer copy these pages when it writes to them. */
		madvise(chunk, length, MADV_DONTNEED);
	}
	return 0;
}

static int move_to_file(struct freezing *freezing)
{
	uint8_t *host = freezing->ram->regions[0].host;
	uint64_t size = freezing->size;
	int file = freezing->file;

	if (ftruncate(file, (off_t)size) < 0 ||
	    mmap(freezing->view, size, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED ||
	    copy_to_file(freezing) < 0 || munmap(freezing->view, size) < 0 ||
	    fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
	    mmap(host, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) ==
	            MAP_FAILED)
		return -1;
	madvise(host, size, MADV_DONTDUMP);
	return 0;
}

/* The regions lie end to end in the host's memory. */
int ram_freeze(struct ram *ram, int pagemap, uint64_t *held, struct error *error)
{
	struct freezing freezing = { .ram = ram, .size = ram_size(ram), .pagemap = pagemap };
	struct ram_config room = { .size = freezing.size, .huge_pages = ram->huge_pages };
	int result = 0;

	if (ram_map_anonymous(&room, &freezing.view, error) < 0)
		return -1;
	freezing.holes = calloc(howmany(freezing.size, HUGE_PAGE_SIZE), sizeof(*freezing.holes));
	freezing.file = memfd_create("lkvm-template", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (!freezing.holes || freezing.file < 0 || move_to_file(&freezing) < 0)
		result = fail_errno(error, "cannot freeze the guest's RAM");
	fd_close(&freezing.file);
	fd_close(&freezing.pagemap);
	ram_file_close(ram);
	free(ram->holes);
	ram->hugetlbfs = false;
	ram->holes = freezing.holes;
	*held = freezing.held;
	return result;
}
