#include "platform/boot_file.h"

#include <string.h>
#include <unistd.h>

#include "base/util.h"

enum { BZIMAGE_MAGIC_AT = 0x202, IMAGE_MAGIC_AT = 0x38, MAGIC_SIZE = 4 };

uint64_t boot_file_size(int fd)
{
	return MAX(lseek(fd, 0, SEEK_END), 0);
}

int boot_file_read(int fd, const char *path, void *to, uint64_t size, uint64_t offset, struct error *error)
{
	for (uint64_t done = 0; done < size;) {
		ssize_t count = pread(fd, (char *)to + done, size - done, (off_t)(offset + done));

		if (count < 0)
			return fail_errno(error, "cannot read %s", path);
		if (count == 0)
			return fail(error, "%s is truncated; build or copy it again", path);
		done += count;
	}
	return 0;
}

const char *boot_file_compression(const void *start)
{
	static const struct {
		const char *magic, *name;
	} formats[] = {
		{ "\x1f\x8b\x08", "gzip" },    { "\xfd\x37zXZ", "xz" },       { "\x28\xb5\x2f\xfd", "zstd" },
		{ "\x04\x22\x4d\x18", "lz4" }, { "\x02\x21\x4c\x18", "lz4" }, { "BZh9", "bzip2" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if (!memcmp(start, formats[i].magic, strlen(formats[i].magic)))
			return formats[i].name;
	return NULL;
}

bool boot_file_is_bzimage(const void *head)
{
	return !memcmp((const char *)head + BZIMAGE_MAGIC_AT, "HdrS", MAGIC_SIZE);
}

bool boot_file_is_arm64_image(const void *head)
{
	return !memcmp((const char *)head + IMAGE_MAGIC_AT, "ARM\x64", MAGIC_SIZE);
}
