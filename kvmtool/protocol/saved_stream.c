#include "protocol/saved_stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/util.h"

#define WORTH_UNMAPPING (2 * MIB)

uint64_t frame_checksum(uint64_t previous, uint32_t type, const void *payload, size_t size)
{
	return XXH3_64bits_withSeed(payload, size, previous + type);
}

void frame_answer(uint64_t checksum, char line[ANSWER_SIZE])
{
	snprintf(line, ANSWER_SIZE, "lkvm took %016" PRIx64 "\n", checksum);
}

static int fail_damaged(const struct incoming *stream, const char *how, struct error *error)
{
	return fail(error, "the migration on %s is damaged: %s; see that its way passes all bytes unchanged",
	            stream->input.label, how);
}

static int read_all(const struct incoming *stream, void *bytes, size_t size, struct error *error)
{
	int64_t count = input_read(&stream->input, bytes, size, error);

	if (count >= 0 && (size_t)count < size)
		return fail(
			error,
			"the migration on %s is truncated, so nothing runs here; see lkvm migrate's message",
			stream->input.label);
	return count < 0 ? -1 : 0;
}

static int read_frame(struct incoming *stream, struct error *error)
{
	struct frame_header *frame = &stream->frame;
	uint64_t previous = frame->checksum;

	if (read_all(stream, frame, sizeof(*frame), error) < 0)
		return -1;
	if (frame->size > FORMAT_MAX_STATE || frame->type < FRAME_PLAN || frame->type > FRAME_FILLER)
		return fail_damaged(stream, "a frame has an impossible header", error);
	if (frame->size > stream->room) {
		free(stream->payload);
		stream->payload = malloc(frame->size);
		stream->room = stream->payload ? frame->size : 0;
		if (!stream->payload)
			return fail_errno(error, "cannot read %s", stream->input.label);
	}
	if (read_all(stream, stream->payload, frame->size, error) < 0)
		return -1;
	if (frame->checksum != frame_checksum(previous, frame->type, stream->payload, frame->size))
		return fail_damaged(stream, "a frame has the wrong checksum", error);
	return 0;
}

static int fail_out_of_order(const struct incoming *stream, struct error *error)
{
	return fail_damaged(stream, "a frame is out of order", error);
}

static int expect_frame(struct incoming *stream, enum frame_type type, struct error *error)
{
	if (read_frame(stream, error) < 0)
		return -1;
	return stream->frame.type == type ? 0 : fail_out_of_order(stream, error);
}

static int apply(const struct incoming_target *target, const struct extent *extent, const uint8_t *bytes)
{
	uint64_t at = target->layout->at[extent->section] + extent->at;

	if (extent->section != SECTION_RAM)
		return extent->is_blank ? io_erase(target->disk_file, at, extent->size, ERASE_ZERO_SPARSE)
		                        : io_write(target->disk_file, bytes, extent->size, at);
	if (!extent->is_blank)
		memcpy(target->ram + extent->at, bytes, extent->size);
	else if (extent->size < WORTH_UNMAPPING || extent->size % host_page() ||
	         madvise(target->ram + extent->at, extent->size, MADV_DONTNEED) < 0)
		memset(target->ram + extent->at, 0, extent->size);
	return 0;
}

static bool fits(const struct layout *layout, const struct extent *extent)
{
	uint64_t unit = extent->section == SECTION_RAM ? FORMAT_PAGE : SECTOR;

	return extent->section >= SECTION_RAM && extent->section < SECTIONS && extent->is_blank <= 1 &&
	       extent->size && (extent->at | extent->size) % unit == 0 &&
	       extent->at <= layout->size[extent->section] &&
	       extent->size <= layout->size[extent->section] - extent->at;
}

static int apply_extents(const struct incoming *stream, const struct incoming_target *target,
                         struct error *error)
{
	for (size_t at = 0, size = stream->frame.size; at < size;) {
		struct extent extent;

		if (size - at < sizeof(extent))
			return fail_damaged(stream, "an extent is cut short", error);
		memcpy(&extent, stream->payload + at, sizeof(extent));
		at += sizeof(extent);
		if (!fits(target->layout, &extent) || (!extent.is_blank && extent.size > size - at))
			return fail_damaged(stream, "an extent is out of bounds", error);
		if (apply(target, &extent, stream->payload + at) < 0)
			return fail_errno(error, "cannot keep the VM's disks in TMPDIR");
		at += extent.is_blank ? 0 : extent.size;
	}
	return 0;
}

int incoming_begin(struct incoming *stream, enum format_kind kind, struct error *error)
{
	stream->frame.checksum = kind;
	return expect_frame(stream, FRAME_PLAN, error);
}

int incoming_receive(struct incoming *stream, const struct incoming_target *target, struct error *error)
{
	while (read_frame(stream, error) == 0) {
		switch (stream->frame.type) {
		case FRAME_CONTENTS:
			if (apply_extents(stream, target, error) < 0)
				return -1;
			break;
		case FRAME_MARK:
			incoming_answer(stream);
			break;
		case FRAME_FILLER:
			break;
		case FRAME_STATE:
			return 0;
		default:
			return fail_out_of_order(stream, error);
		}
	}
	return -1;
}

int incoming_await_go(struct incoming *stream, struct error *error)
{
	if (expect_frame(stream, FRAME_MARK, error) < 0)
		return -1;
	incoming_answer(stream);
	return expect_frame(stream, FRAME_GO, error);
}

/* A sender that misses an answer gives up, and then the stream ends. */
void incoming_answer(const struct incoming *stream)
{
	char line[ANSWER_SIZE];

	if (stream->answers < 0)
		return;
	frame_answer(stream->frame.checksum, line);
	(void)!write(stream->answers, line, strlen(line));
}
