#include "storage/fingerprint.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"

#define FNV_OFFSET_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static uint64_t mix(uint64_t hash, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * FNV_PRIME;
	return hash;
}

static uint64_t mix_attribute(uint64_t hash, dev_t device, const char *name)
{
	char path[64], value[4096];
	ssize_t size;
	int fd;

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s", major(device), minor(device), name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	size = fd < 0 ? 0 : read(fd, value, sizeof(value));
	fd_close(&fd);
	/* A mapped device that was given no UUID has an empty line. */
	return size > 0 && *value != '\n' ? mix(hash, value, size) : hash;
}

/* Device numbers can change at a reboot, so they are the last resort. A partition's disk is its parent. */
static uint64_t identify_device(dev_t device)
{
	static const char *const names[] = {
		"dm/uuid",     "md/uuid",    "wwid",    "device/wwid",    "loop/backing_file",
		"loop/offset", "../md/uuid", "../wwid", "../device/wwid", "../loop/backing_file",
	};
	uint64_t hash = FNV_OFFSET_BASIS;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		hash = mix_attribute(hash, device, names[i]);
	return mix_attribute(hash, device, hash == FNV_OFFSET_BASIS ? "dev" : "partition");
}

uint64_t fingerprint_identity(const struct image *image)
{
	struct statx file = { 0 };
	uint64_t facts[3] = { image->status.st_ino };

	if (S_ISBLK(image->status.st_mode))
		return identify_device(image->status.st_rdev);
	if (statx(image->writer.fd, "", AT_EMPTY_PATH, STATX_BTIME, &file) == 0 &&
	    file.stx_mask & STATX_BTIME) {
		facts[1] = file.stx_btime.tv_sec;
		facts[2] = file.stx_btime.tv_nsec;
	}
	return mix(FNV_OFFSET_BASIS, facts, sizeof(facts));
}

int fingerprint_start(const struct image *image, uint64_t *hash)
{
	*hash = FNV_OFFSET_BASIS;
	for (uint64_t at = 0; at < MIN(image->size, MIB); at += 16 * KIB) {
		uint8_t bytes[16 * KIB];
		size_t size = MIN(image->size - at, sizeof(bytes));

		if (io_read(image->writer.fd, bytes, size, at) < 0)
			return -1;
		*hash = mix(*hash, bytes, size);
	}
	return 0;
}
