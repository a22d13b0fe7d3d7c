#include "monitor/saved/round.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/util.h"
#include "monitor/monitor.h"
#include "monitor/saved/contents.h"
#include "monitor/saved/state.h"
#include "protocol/migration_orders.h"
#include "protocol/saved_stream.h"

/* Small enough for each stage on the way to work on a frame of its own. */
#define FRAME_BYTES (128 * KIB)

struct writer {
	int fd;
	uint64_t room; /* under the round's limit */
	uint8_t *extents;
	size_t size;
};

static int write_frame(int fd, uint32_t type, const void *payload, size_t size, struct error *error)
{
	struct frame_header header = { .type = type, .size = size };
	const struct iovec parts[] = { { &header, sizeof(header) }, { (void *)payload, size } };
	ssize_t count = writev(fd, parts, ARRAY_SIZE(parts));
	size_t done = count - sizeof(header);

	if (count < (ssize_t)sizeof(header))
		return fail_errno(error, "cannot pass the VM to lkvm migrate");
	for (; done < size; done += count)
		if ((count = write(fd, (const char *)payload + done, size - done)) < 0)
			return fail_errno(error, "cannot pass the VM to lkvm migrate");
	return 0;
}

static int flush(struct writer *writer, struct error *error)
{
	size_t size = writer->size;

	if (size > writer->room) {
		errno = EFBIG;
		return fail_errno(error, "cannot hold the round in memory");
	}
	writer->room -= size;
	writer->size = 0;
	return size ? write_frame(writer->fd, FRAME_CONTENTS, writer->extents, size, error) : 0;
}

static int put(void *context, enum section section, uint64_t at, const void *bytes, size_t size,
               struct error *error)
{
	struct writer *writer = context;

	for (size_t done = 0; done < size;) {
		struct extent extent = { section, !bytes, at + done, size - done };
		uint8_t *end;

		if (FRAME_BYTES - writer->size < sizeof(extent) + FORMAT_PAGE && flush(writer, error) < 0)
			return -1;
		if (bytes)
			extent.size = MIN(extent.size,
			                  (FRAME_BYTES - writer->size - sizeof(extent)) & -FORMAT_PAGE);
		end = mempcpy(writer->extents + writer->size, &extent, sizeof(extent));
		if (bytes)
			end = mempcpy(end, (const char *)bytes + done, extent.size);
		writer->size = end - writer->extents;
		done += extent.size;
	}
	return 0;
}

static int write_archive(int fd, enum frame_type type, struct archive *archive, struct error *error)
{
	int result = -1;

	if (archive->at > FORMAT_MAX_STATE)
		archive_fail(archive, "the VM's state is too large to migrate");
	if (archive->failed)
		*error = archive->error;
	else
		result = write_frame(fd, type, archive->bytes, archive->at, error);
	free(archive->bytes);
	return result;
}

static int write_plan(struct monitor *monitor, int fd, struct error *error)
{
	struct archive plan = { 0 };
	struct layout layout;

	contents_measure(monitor, &layout);
	archive_text(&plan, monitor->member.name, sizeof(monitor->member.name));
	for (enum section section = SECTION_RAM; section < SECTIONS; section++)
		archive_field(&plan, layout.size[section]);
	plan_save(monitor, &plan);
	return write_archive(fd, FRAME_PLAN, &plan, error) < 0 ? -1
	                                                       : write_frame(fd, FRAME_MARK, NULL, 0, error);
}

static int write_state(struct monitor *monitor, bool is_paused, int fd, struct error *error)
{
	struct archive state = { 0 };

	archive_bool(&state, &is_paused);
	state_save(monitor, &state);
	return write_archive(fd, FRAME_STATE, &state, error);
}

static int write_contents(struct monitor *monitor, const struct round *round, int fd, struct error *error)
{
	struct writer writer = { .fd = fd, .room = round->limit, .extents = malloc(FRAME_BYTES) };
	int result;

	if (!writer.extents)
		return fail_errno(error, "cannot copy the VM");
	result = round->dirty ? contents_copy_changes(monitor, round->dirty, put, &writer, error)
	                      : contents_copy_all(monitor, put, &writer, error);
	if (result == 0)
		result = flush(&writer, error);
	free(writer.extents);
	return result;
}

int round_write(struct monitor *monitor, const struct round *round, int fd, struct error *error)
{
	if ((!round->dirty && write_plan(monitor, fd, error) < 0) ||
	    write_contents(monitor, round, fd, error) < 0 ||
	    (round->is_last && write_state(monitor, round->is_paused, fd, error) < 0))
		return -1;
	return write_frame(fd, FRAME_MARK, NULL, 0, error);
}

void round_write_failure(int fd, const struct error *error)
{
	struct error ignored;

	write_frame(fd, FRAME_FAILURE, error, sizeof(*error), &ignored);
}
