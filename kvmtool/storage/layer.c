#include "storage/layer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"

#define NO_PAGE UINT64_MAX

enum { WORD_BITS = 64 };

struct header {
	char magic[8];
	uint64_t version, disk_size;
};

static struct header header_for(uint64_t disk_size)
{
	return (struct header){ { 'L', 'K', 'V', 'M', 'L', 'A', 'Y', 'R' }, 1, disk_size };
}

bool layer_is_file(int fd)
{
	const struct header expected = header_for(0);
	char magic[sizeof(expected.magic)];

	return io_read(fd, magic, sizeof(magic), 0) == 0 && !memcmp(magic, expected.magic, sizeof(magic));
}

static uint64_t map_pages(const struct layer *layer)
{
	return howmany(layer->disk_size / SECTOR, MAP_PAGE_SECTORS);
}

static uint64_t page_offset(const struct layer *layer, enum layer_map map, uint64_t page)
{
	return (1 + map * map_pages(layer) + page) * MAP_PAGE;
}

void layer_free(struct layer *layer)
{
	int code = errno;

	fd_close(&layer->reader);
	fd_close(&layer->writer);
	free(layer);
	errno = code;
}

static struct layer *allocate(int reader, int writer, uint64_t disk_size, bool durable)
{
	struct layer blank = { .reader = reader, .writer = writer, .disk_size = disk_size };
	size_t summary = howmany(map_pages(&blank), NBBY);
	struct layer *layer = reader < 0 ? NULL : calloc(1, sizeof(*layer) + 2 * summary);

	if (!layer) {
		fd_close(&reader);
		fd_close(&writer);
		return NULL;
	}
	*layer = blank;
	layer->data_at = roundup(page_offset(layer, MAP_COMMITTED, map_pages(layer)), MIB);
	layer->used = (uint8_t *)(layer + 1);
	layer->uncommitted = durable ? layer->used + summary : NULL;
	layer->cached_page = NO_PAGE;
	return layer;
}

struct layer *layer_create(int reader, int writer, uint64_t disk_size, bool durable)
{
	struct layer *layer = allocate(reader, writer, disk_size, durable);
	struct header header = header_for(disk_size);

	if (layer && (ftruncate(writer, layer->data_at + disk_size) < 0 ||
	              io_write(writer, &header, sizeof(header), 0) < 0)) {
		layer_free(layer);
		return NULL;
	}
	return layer;
}

/* Clones get a descriptor that cannot write, so the file is opened twice. */
struct layer *layer_create_unnamed(const char *folder, uint64_t disk_size)
{
	int writer = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), reader = -1;
	const bool in_memory = writer < 0 && (errno == ENOENT || errno == EACCES);
	struct layer *layer;
	char path[PATH_MAX];

	/* If the folder has been removed, a confined VM could not use a new one, so the layer goes in RAM. */
	if (in_memory)
		writer = memfd_create("lkvm-layer", MFD_CLOEXEC);
	if (writer >= 0)
		reader = io_reopen_for_reading(writer);
	if (reader < 0) {
		fd_close(&writer);
		snprintf(path, sizeof(path), "%s/lkvm-layer-XXXXXX", folder);
		writer = mkostemp(path, O_CLOEXEC);
		if (writer < 0)
			return NULL;
		reader = open(path, O_RDONLY | O_CLOEXEC);
		unlink(path);
	}
	layer = layer_create(reader, writer, disk_size, false);
	if (layer)
		layer->in_memory = in_memory;
	return layer;
}

static int check_file(const struct layer *layer)
{
	struct header found, expected = header_for(layer->disk_size);
	struct stat file;

	if (fstat(layer->reader, &file) < 0)
		return -1;
	if ((uint64_t)file.st_size == layer->data_at + layer->disk_size) {
		if (io_read(layer->reader, &found, sizeof(found), 0) < 0)
			return -1;
		if (!memcmp(&found, &expected, sizeof(found)))
			return 0;
	}
	errno = EBADMSG;
	return -1;
}

struct layer *layer_load(int reader, uint64_t disk_size, enum layer_map map)
{
	struct layer *layer = allocate(reader, -1, disk_size, false);

	if (!layer)
		return NULL;
	if (check_file(layer) < 0) {
		layer_free(layer);
		return NULL;
	}
	layer->map = map;
	for (uint64_t page = 0, pages = map_pages(layer); page < pages; page++) {
		page += io_hole_size(reader, page_offset(layer, map, page), (pages - page) * MAP_PAGE) /
		        MAP_PAGE;
		if (page < pages)
			setbit(layer->used, page);
	}
	return layer;
}

void layer_hand_over(struct layer **layer, uint64_t disk_size, struct archive *archive)
{
	int reader = archive->loading ? -1 : (*layer)->reader;

	archive_descriptor(archive, &reader);
	if (archive->loading && !(*layer = allocate(reader, -1, disk_size, false))) {
		archive_fail(archive, "there is no memory for a disk's layer; free some");
		return;
	}
	archive_bool(archive, &(*layer)->in_memory);
	archive_bytes(archive, (*layer)->used, howmany(map_pages(*layer), NBBY));
}

uint64_t layer_weight(const struct layer *layer)
{
	struct stat file;

	return fstat(layer->reader, &file) < 0 ? 0 : (uint64_t)file.st_blocks * S_BLKSIZE;
}

static int load_page(struct layer *layer, uint64_t page)
{
	if (layer->cached_page == page)
		return 0;
	layer->cached_page = NO_PAGE;
	if (isclr(layer->used, page))
		memset(layer->cache, 0, MAP_PAGE);
	else if (io_read(layer->reader, layer->cache, MAP_PAGE, page_offset(layer, layer->map, page)) < 0)
		return -1;
	layer->cached_page = page;
	return 0;
}

int layer_holds(struct layer *layer, uint64_t at, uint64_t *size)
{
	uint64_t page = at / SECTOR / MAP_PAGE_SECTORS, first = at / SECTOR % MAP_PAGE_SECTORS;
	uint64_t end = MIN(first + *size / SECTOR, MAP_PAGE_SECTORS);
	bool held = false;

	if (isset(layer->used, page)) {
		if (load_page(layer, page) < 0)
			return -1;
		held = layer->cache[first / WORD_BITS] >> first % WORD_BITS & 1;
		for (uint64_t bit = first; bit < end; bit += WORD_BITS - bit % WORD_BITS) {
			uint64_t word = layer->cache[bit / WORD_BITS];
			uint64_t others = (held ? ~word : word) >> bit % WORD_BITS;

			if (others)
				end = MIN(end, bit + __builtin_ctzll(others));
		}
	}
	*size = (end - first) * SECTOR;
	return held;
}

/* The committed page gets its space with the live one, so that a flush on a full disk needs none. */
static int mark_in_page(struct layer *layer, uint64_t page, uint64_t first, uint64_t end)
{
	uint64_t first_word = first / WORD_BITS, added = 0;

	if (load_page(layer, page) < 0 ||
	    (layer->uncommitted && isclr(layer->used, page) &&
	     io_write(layer->writer, layer->cache, MAP_PAGE, page_offset(layer, MAP_COMMITTED, page)) < 0))
		return -1;
	for (uint64_t bit = first, count; bit < end; bit += count) {
		uint64_t *word = &layer->cache[bit / WORD_BITS], mask;

		count = MIN(end - bit, WORD_BITS - bit % WORD_BITS);
		mask = UINT64_MAX >> (WORD_BITS - count) << bit % WORD_BITS;
		added |= mask & ~*word;
		*word |= mask;
	}
	if (!added)
		return 0;
	layer->wear += isclr(layer->used, page) ? MAP_PAGE : 0;
	setbit(layer->used, page);
	if (layer->uncommitted)
		setbit(layer->uncommitted, page);
	if (io_write(layer->writer, layer->cache + first_word,
	             (howmany(end, WORD_BITS) - first_word) * sizeof(uint64_t),
	             page_offset(layer, MAP_LIVE, page) + first_word * sizeof(uint64_t)) == 0)
		return 0;
	layer->cached_page = NO_PAGE;
	return -1;
}

static int mark(struct layer *layer, uint64_t at, uint64_t size)
{
	for (uint64_t sector = at / SECTOR, end = (at + size) / SECTOR, count; sector < end;
	     sector += count) {
		uint64_t first = sector % MAP_PAGE_SECTORS;

		count = MIN(end - sector, MAP_PAGE_SECTORS - first);
		if (mark_in_page(layer, sector / MAP_PAGE_SECTORS, first, first + count) < 0)
			return -1;
	}
	return 0;
}

int layer_write(struct layer *layer, struct slice from, uint64_t at)
{
	layer->unsynced = true;
	layer->wear += roundup(at % MAP_PAGE + from.size, MAP_PAGE);
	if (io_write_slice((struct backing){ layer->writer, -1 }, from, layer->data_at + at) < 0)
		return -1;
	return mark(layer, at, from.size);
}

int layer_erase(struct layer *layer, uint64_t at, uint64_t size, enum erasure how)
{
	layer->unsynced = true;
	if (io_hole_size(layer->writer, layer->data_at + at, size) < size &&
	    io_erase(layer->writer, layer->data_at + at, size, how == ERASE_ZERO ? ERASE_ZERO_SPARSE : how) <
	            0)
		return -1;
	return mark(layer, at, size);
}

int layer_clear(struct layer *layer)
{
	layer->cached_page = NO_PAGE;
	memset(layer->cache, 0, MAP_PAGE);
	for (uint64_t byte = 0, bytes = howmany(map_pages(layer), NBBY); byte < bytes; byte++)
		for (uint8_t *bits = &layer->used[byte]; *bits; *bits &= *bits - 1)
			if (io_write(layer->writer, layer->cache, MAP_PAGE,
			             page_offset(layer, MAP_LIVE, byte * NBBY + __builtin_ctz(*bits))) < 0)
				return -1;
	return 0;
}

int layer_commit(struct layer *layer, pthread_mutex_t *lock)
{
	uint64_t pages = map_pages(layer);
	bool changed = false;

	if (!layer->unsynced)
		return 0;
	if (io_sync(fdatasync, layer->writer, lock) < 0)
		return -1;
	for (uint64_t page = 0; page < pages; page++) {
		if (isclr(layer->uncommitted, page))
			continue;
		if (load_page(layer, page) < 0 || io_write(layer->writer, layer->cache, MAP_PAGE,
		                                           page_offset(layer, MAP_COMMITTED, page)) < 0)
			return -1;
		changed = true;
	}
	if (changed && io_sync(fdatasync, layer->writer, lock) < 0)
		return -1;
	memset(layer->uncommitted, 0, howmany(pages, NBBY));
	layer->unsynced = false;
	return 0;
}
