/* The host's runtime for marked functions. virtine-cc compiles it into the program, beside the guest's image.
 */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "marked.h"
#include "virtine.h"

/* No guest has more memory. */
#define LARGEST_PART (1UL << 35)

#pragma weak virtine_configure

extern const char virtine__image[], virtine__image_end[];
const int virtine__is_guest = 0;

static _Thread_local struct virtine_result failure;

const struct virtine_result *virtine_failure(void)
{
	return failure.error ? &failure : NULL;
}

__attribute__((weak)) void virtine_report(const char *function, const struct virtine_result *result)
{
	fprintf(stderr, "virtine %s: %s\n", function, result->message);
}

static void set_error(struct virtine_result *result, enum virtine_error error, const char *what,
                      const char *why)
{
	result->error = error;
	snprintf(result->message, sizeof(result->message), "%s: %s", what, why);
}

/* Prints what the guest has printed, which is all its output but the answer. */
static void print_output(const struct virtine_result *result)
{
	const size_t size = result->output.size - MAX(result->returned, 0);

	if (size)
		fwrite(result->output.data, 1, size, stdout);
	if (result->errors.size)
		fwrite(result->errors.data, 1, result->errors.size, stderr);
}

static struct virtine *open_image(struct virtine_result *result)
{
	const ssize_t size = (ssize_t)((uintptr_t)virtine__image_end - (uintptr_t)virtine__image);
	const int fd = memfd_create("virtine", MFD_CLOEXEC);
	struct virtine_options options = { 0 };
	struct virtine *virtine = NULL;
	struct rlimit limit;

	if (virtine_configure)
		virtine_configure(&options);
	/* No caller is there to resume a call. */
	options.flags &= ~VIRTINE_INTERRUPTIBLE;
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)size)
		set_error(result, VIRTINE_HOST_ERROR, "cannot copy the guest's program", "raise ulimit -f");
	else if (fd < 0 || write(fd, virtine__image, size) != size)
		set_error(result, VIRTINE_HOST_ERROR, "cannot copy the guest's program", strerror(errno));
	else
		virtine = virtine_open_fd(fd, &options, result);
	if (fd >= 0)
		close(fd);
	if (virtine) {
		print_output(result);
		virtine_release(result);
	}
	return virtine;
}

/* The first call starts the guest. If that fails, the next one tries again. */
static struct virtine *shared_virtine(struct virtine_result *result)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct virtine *_Atomic virtine;

	if (!virtine) {
		pthread_mutex_lock(&lock);
		if (!virtine)
			virtine = open_image(result);
		pthread_mutex_unlock(&lock);
	}
	return virtine;
}

static size_t size_of(const struct virtine__part *part)
{
	size_t size;

	if (!part->at)
		return 0;
	return __builtin_mul_overflow(part->count, part->item_size, &size) ? SIZE_MAX : size;
}

static struct virtine__request *pack(unsigned long id, const struct virtine__part *parts, size_t count)
{
	const size_t start = roundup(sizeof(struct virtine__request) + count * sizeof(struct virtine__layout),
	                             VIRTINE__ALIGNMENT);
	struct virtine__request *request;
	struct virtine__layout *layouts;
	size_t size = start;

	errno = E2BIG;
	for (size_t i = 0; i < count; i++) {
		if (size_of(&parts[i]) > LARGEST_PART)
			return NULL;
		size += roundup(size_of(&parts[i]), VIRTINE__ALIGNMENT);
	}
	request = calloc(1, size);
	if (!request)
		return NULL;
	*request = (struct virtine__request){ size, id, count };
	layouts = (struct virtine__layout *)(request + 1);
	for (size_t i = 0, offset = start; i < count; i++) {
		if (!parts[i].at)
			continue;
		layouts[i] = (struct virtine__layout){ offset, size_of(&parts[i]), parts[i].comes_back };
		memcpy((char *)request + offset, parts[i].at, layouts[i].size);
		offset += roundup(layouts[i].size, VIRTINE__ALIGNMENT);
	}
	return request;
}

/* A buffer that was only read may be a constant, or be the same as one that was written. */
static void store_changes(char *to, const char *sent, const char *received, size_t size)
{
	if (memcmp(sent, received, size) != 0)
		for (size_t i = 0; i < size; i++)
			if (received[i] != sent[i])
				to[i] = received[i];
}

/* The sizes are the host's own, so the guest decides nothing but the bytes. */
static void unpack(struct virtine_result *result, const struct virtine__request *request,
                   const struct virtine__part *parts, size_t count)
{
	const struct virtine__layout *layouts = (const struct virtine__layout *)(request + 1);
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += parts[i].comes_back ? size_of(&parts[i]) : 0;
	if (result->returned != (ptrdiff_t)size) {
		result->error = VIRTINE_FAULT;
		snprintf(result->message, sizeof(result->message),
		         "the function did not return, but exited with status %d", result->status);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		if (!parts[i].comes_back || !size_of(&parts[i]))
			continue;
		store_changes((char *)parts[i].at, (const char *)request + layouts[i].offset,
		              result->output.data + result->output.size - size, size_of(&parts[i]));
		size -= size_of(&parts[i]);
	}
}

void virtine__cross(const char *name, unsigned long id, const struct virtine__part *parts,
                    unsigned long count)
{
	const int saved_errno = errno;
	struct virtine_result result = { .system_call = -1, .returned = -1 };
	struct virtine *virtine = shared_virtine(&result);
	struct virtine__request *request = virtine ? pack(id, parts, count) : NULL;

	if (virtine && !request)
		set_error(&result, VIRTINE_HOST_ERROR, "cannot copy the arguments", strerror(errno));
	if (request && virtine_call(virtine, request, request->size, NULL, &result) == VIRTINE_OK)
		unpack(&result, request, parts, count);
	free(request);
	print_output(&result);
	virtine_release(&result);
	failure.error = VIRTINE_OK;
	if (result.error) {
		virtine_report(name, &result);
		failure = result;
	}
	errno = saved_errno;
}
