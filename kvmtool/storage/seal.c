#include "storage/seal.h"

#include <errno.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/file_time.h"
#include "base/util.h"

enum { BLOCK = 4096, BUFFER = 256 << 10 };

static uint64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * (uint64_t)NS_PER_SECOND + time.tv_nsec;
}

/* Returns 1 if any later write will change the stamp, or 0. */
static int read_stamp(const struct image *image, uint64_t stamp[4])
{
	int64_t now = clock_ns(CLOCK_REALTIME);
	struct stat file;

	if (fstat(image->reader.fd, &file) < 0)
		return -1;
	stamp[0] = file.st_dev;
	stamp[1] = file.st_ino;
	stamp[2] = nanoseconds(file.st_mtim);
	stamp[3] = nanoseconds(file.st_ctim);
	return S_ISREG(file.st_mode) && file_settled_at(&file) < now;
}

static int hash_blocks(XXH3_state_t *state, const struct image *image, char *buffer)
{
	for (uint64_t at = 0, size; at < image->size; at += size) {
		size = io_hole_size(image->reader.fd, at, image->size - at) / BLOCK * BLOCK;
		if (size)
			continue;
		size = MIN(image->size - at, BUFFER);
		if (io_read(image->reader.fd, buffer, size, at) < 0)
			return -1;
		for (uint64_t done = 0; done < size; done += BLOCK) {
			uint64_t offset = at + done, length = MIN(size - done, BLOCK);

			if (is_zero(buffer + done, length))
				continue;
			XXH3_128bits_update(state, &offset, sizeof(offset));
			XXH3_128bits_update(state, buffer + done, length);
		}
	}
	return 0;
}

static int hash_image(const struct image *image, uint8_t hash[16])
{
	XXH3_state_t *state = XXH3_createState();
	char *buffer = malloc(BUFFER);
	int result = state && buffer && XXH3_128bits_reset(state) == XXH_OK
	                     ? hash_blocks(state, image, buffer)
	                     : -1;

	if (result == 0)
		XXH128_canonicalFromHash((XXH128_canonical_t *)hash, XXH3_128bits_digest(state));
	free(buffer);
	XXH3_freeState(state);
	return result;
}

int seal_make(struct seal *seal, const struct image *image)
{
	int settled = read_stamp(image, seal->stamp);
	uint64_t after[4];

	if (settled < 0 || hash_image(image, seal->hash) < 0 || read_stamp(image, after) < 0)
		return -1;
	if (S_ISREG(image->status.st_mode) && after[2] != seal->stamp[2]) {
		errno = ESTALE;
		return -1;
	}
	if (!settled)
		memset(seal->stamp, 0, sizeof(seal->stamp));
	return 0;
}

int seal_matches(const struct seal *seal, const struct image *image, bool trust_stamp)
{
	struct seal now;

	if (trust_stamp && read_stamp(image, now.stamp) > 0 &&
	    !memcmp(now.stamp, seal->stamp, sizeof(now.stamp)))
		return 1;
	return hash_image(image, now.hash) < 0 ? -1 : !memcmp(now.hash, seal->hash, sizeof(now.hash));
}
