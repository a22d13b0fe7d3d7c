#include "protocol/saved_file.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/util.h"

#define BATCH (256 * KIB)
#define REMEDY "; copy or save it again"

static_assert(sizeof(struct file_header) == FORMAT_PAGE, "the header is one page");

static uint64_t sum_header(const struct file_header *header)
{
	return XXH3_64bits(header, offsetof(struct file_header, checksum));
}

static int read_at(const struct saved_file *file, void *bytes, size_t size, uint64_t at, struct error *error)
{
	ssize_t count = pread(file->fd, bytes, size, (off_t)at);

	if (count < 0)
		return fail_errno(error, "cannot read %s", file->label);
	return (size_t)count == size ? 0
	                             : fail(error, "%s was truncated while it was read" REMEDY, file->label);
}

static uint64_t skip_hole(int fd, uint64_t at)
{
	off_t data = lseek(fd, (off_t)at, SEEK_DATA);

	if (data < 0)
		return errno == ENXIO ? UINT64_MAX : at;
	return data - data % FORMAT_PAGE;
}

/* Pages of zeroes are left out, so the sum is the same with or without holes. */
static int sum_pages(const struct saved_file *file, enum section section, XXH3_state_t *hash, char *buffer,
                     struct error *error)
{
	uint64_t start = file->layout.at[section], end = file->layout.at[section + 1];

	for (uint64_t at = start; at < end && (at = skip_hole(file->fd, at)) < end; at += BATCH) {
		size_t size = MIN(end - at, BATCH);

		if (read_at(file, buffer, size, at, error) < 0)
			return -1;
		for (size_t offset = 0; offset < size; offset += FORMAT_PAGE) {
			uint64_t number = (at + offset - start) / FORMAT_PAGE;

			if (is_zero(buffer + offset, FORMAT_PAGE))
				continue;
			XXH3_64bits_update(hash, &number, sizeof(number));
			XXH3_64bits_update(hash, buffer + offset, FORMAT_PAGE);
		}
	}
	return 0;
}

static int sum_sections(const struct saved_file *file, enum section end, uint64_t sums[SECTIONS],
                        struct error *error)
{
	XXH3_state_t *hash = XXH3_createState();
	char *buffer = malloc(BATCH);
	int result = hash && buffer ? 0 : fail_errno(error, "cannot check %s", file->label);

	for (enum section section = 0; section < end && result == 0; section++) {
		XXH3_64bits_reset(hash);
		result = sum_pages(file, section, hash, buffer, error);
		sums[section] = XXH3_64bits_digest(hash);
	}
	XXH3_freeState(hash);
	free(buffer);
	return result;
}

int saved_file_read_header(struct saved_file *file, const struct input *input, struct error *error)
{
	struct file_header *header = &file->header;
	size_t rest = sizeof(*header) - sizeof(header->preamble);
	int64_t size = input_read(input, (char *)header + sizeof(header->preamble), rest, error);

	file->label = input->label;
	if (size < 0)
		return -1;
	if ((size_t)size < rest)
		return fail(error, "%s is truncated in its header" REMEDY, file->label);
	memcpy(file->layout.size, header->sizes, sizeof(header->sizes));
	if (header->checksum != sum_header(header) || !layout_place(&file->layout))
		return fail(error, "%s is damaged in its header" REMEDY, file->label);
	return 0;
}

static int check_size(const struct saved_file *file, uint64_t size, struct error *error)
{
	uint64_t whole = file->layout.at[SECTIONS];

	if (size < whole)
		return fail(error, "%s is truncated: it has %" PRIu64 " of %" PRIu64 " bytes" REMEDY,
		            file->label, size, whole);
	if (size > whole)
		return fail(error, "%s is damaged: it goes on past its %" PRIu64 " bytes" REMEDY, file->label,
		            whole);
	return 0;
}

static int spool_through(const struct saved_file *file, const struct input *input, char *buffer,
                         struct error *error)
{
	uint64_t at = sizeof(file->header);
	int64_t size;

	do {
		size = input_read(input, buffer, BATCH, error);
		if (size < 0)
			return -1;
		at += size;
		if (write_sparse(file->fd, buffer, size, at - size) < 0 || ftruncate(file->fd, (off_t)at) < 0)
			return fail_errno(error, "cannot keep %s in TMPDIR", file->label);
	} while (size == BATCH && at <= file->layout.at[SECTIONS]);
	return check_size(file, at, error);
}

int saved_file_spool(const struct saved_file *file, const struct input *input, struct error *error)
{
	char *buffer = malloc(BATCH);
	int result = buffer ? spool_through(file, input, buffer, error)
	                    : fail_errno(error, "cannot read %s", file->label);

	free(buffer);
	return result;
}

int saved_file_verify(const struct saved_file *file, enum section end, struct error *error)
{
	static const char *const names[SECTION_DISK] = { "plan", "CPU and device state", "working set",
		                                         "map of holes", "RAM" };
	uint64_t sums[SECTIONS];
	struct stat status;

	if (fstat(file->fd, &status) < 0)
		return fail_errno(error, "cannot read %s", file->label);
	if (check_size(file, status.st_size, error) < 0 || sum_sections(file, end, sums, error) < 0)
		return -1;
	for (enum section section = 0; section < end; section++) {
		if (sums[section] == file->header.checksums[section])
			continue;
		if (section < SECTION_DISK)
			return fail(error, "%s is damaged in its %s" REMEDY, file->label, names[section]);
		return fail(error, "%s is damaged in its disk %d" REMEDY, file->label,
		            section - SECTION_DISK);
	}
	return 0;
}

void *saved_file_load(const struct saved_file *file, enum section section, struct error *error)
{
	size_t size = file->layout.size[section];
	void *bytes = malloc(size + 1);

	if (!bytes)
		error_set_errno(error, "cannot read %s", file->label);
	else if (!size || read_at(file, bytes, size, file->layout.at[section], error) == 0)
		return bytes;
	free(bytes);
	return NULL;
}

int saved_file_seal(struct saved_file *file, struct error *error)
{
	struct file_header *header = &file->header;

	*header = (struct file_header){ .preamble = preamble_make(FORMAT_FILE) };
	memcpy(header->sizes, file->layout.size, sizeof(header->sizes));
	if (sum_sections(file, SECTIONS, header->checksums, error) < 0)
		return -1;
	header->checksum = sum_header(header);
	if (io_write(file->fd, header, sizeof(*header), 0) < 0)
		return fail_errno(error, "cannot write %s", file->label);
	return 0;
}
