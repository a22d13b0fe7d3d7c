#include "storage/stack.h"

#include <stdlib.h>

#include "base/util.h"

/* Steps that move no bytes are charged too, so that a budget bounds the time. */
enum { COPY_BUFFER = 512 << 10, BLOCK = 4096, GAP_COST = 16, HOLE_COST = 4096 };

struct extent {
	struct backing file;
	uint64_t offset, size;
};

/* Finds where the bytes from `at` on are kept: at least a sector of them, and at most `size`. */
static int locate(const struct stack *stack, uint64_t at, uint64_t size, struct extent *extent)
{
	*extent = (struct extent){ stack->image, stack->start + at, size };
	for (size_t i = stack->count; i-- > 0;) {
		struct layer *layer = stack->layers[i];
		int held = layer_holds(layer, at, &extent->size);

		if (held < 0)
			return -1;
		if (held) {
			extent->file = (struct backing){ layer->reader, -1 };
			extent->offset = layer->data_at + at;
			break;
		}
	}
	return 0;
}

int stack_read(const struct stack *stack, struct slice to, uint64_t at)
{
	struct extent extent;

	for (uint64_t done = 0; done < to.size; done += extent.size)
		if (locate(stack, at + done, to.size - done, &extent) < 0 ||
		    io_read_slice(extent.file, (struct slice){ to.parts, to.skip + done, extent.size },
		                  extent.offset) < 0)
			return -1;
	return 0;
}

static int put_zeros(const struct copy_target *target, uint64_t at, uint64_t size)
{
	if (target->blank)
		return 0;
	if (target->take)
		return target->take(target->context, at, NULL, size);
	if (target->layer)
		return layer_erase(target->layer, at, size, ERASE_ZERO_SPARSE);
	return io_erase(target->fd, at, size, ERASE_ZERO_SPARSE);
}

static int put_bytes(const struct copy_target *target, char *bytes, uint64_t at, uint64_t size)
{
	if (target->take)
		return target->take(target->context, at, bytes, size);
	if (target->layer)
		return layer_write(target->layer, (struct slice){ &(struct iovec){ bytes, size }, 0, size },
		                   at);
	return io_write(target->fd, bytes, size, at);
}

static int put(const struct copy_target *target, char *bytes, uint64_t at, uint64_t size)
{
	for (uint64_t start = 0, end; start < size; start = end) {
		bool zero;

		end = MIN(size, start + BLOCK - (at + start) % BLOCK);
		zero = is_zero(bytes + start, end - start);
		while (end < size && is_zero(bytes + end, MIN(size - end, BLOCK)) == zero)
			end = MIN(size, end + BLOCK);
		if ((zero ? put_zeros(target, at + start, end - start)
		          : put_bytes(target, bytes + start, at + start, end - start)) < 0)
			return -1;
	}
	return 0;
}

/* Returns the step's cost. */
static int64_t copy_step(const struct stack *stack, const struct copy_target *target, uint64_t *at,
                         char *buffer)
{
	struct extent extent;
	uint64_t size;

	if (locate(stack, *at, stack->size - *at, &extent) < 0)
		return -1;
	if (extent.file.fd < 0) {
		*at += extent.size;
		return GAP_COST;
	}
	size = io_hole_size(extent.file.fd, extent.offset, extent.size);
	if (size) {
		if (put_zeros(target, *at, size) < 0)
			return -1;
		*at += size;
		return HOLE_COST;
	}
	size = MIN(extent.size, COPY_BUFFER);
	if (io_read(extent.file.fd, buffer, size, extent.offset) < 0 || put(target, buffer, *at, size) < 0)
		return -1;
	*at += size;
	return (int64_t)MAX(size, HOLE_COST);
}

int stack_copy(const struct stack *stack, const struct copy_target *target, uint64_t *at, uint64_t budget)
{
	char *buffer = malloc(COPY_BUFFER);
	int64_t cost = buffer ? 0 : -1;

	for (uint64_t spent = 0; cost >= 0 && *at < stack->size && spent < budget; spent += cost)
		cost = copy_step(stack, target, at, buffer);
	free(buffer);
	return cost < 0 ? -1 : 0;
}
