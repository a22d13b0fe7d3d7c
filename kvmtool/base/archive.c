#include "base/archive.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void archive_fail(struct archive *archive, const char *format, ...)
{
	va_list arguments;

	if (archive->failed)
		return;
	archive->failed = true;
	va_start(arguments, format);
	vsnprintf(archive->error.text, sizeof(archive->error.text), format, arguments);
	va_end(arguments);
}

bool archive_expect(struct archive *archive, bool holds, const char *what)
{
	if (!holds)
		archive_fail(archive, "the saved state is damaged: it has an impossible %s", what);
	return !archive->failed;
}

static void grow(struct archive *archive, size_t needed)
{
	uint8_t *bytes = realloc(archive->bytes, 2 * needed);

	if (!bytes) {
		archive_fail(archive, "there is no memory for the VM's state; free some");
		return;
	}
	archive->bytes = bytes;
	archive->size = 2 * needed;
}

void archive_bytes(struct archive *archive, void *field, size_t size)
{
	if (!size)
		return;
	if (size > archive->size - archive->at) {
		if (archive->loading)
			archive_fail(archive, "the saved state is damaged: it ends too soon");
		else
			grow(archive, archive->at + size);
	}
	if (archive->failed) {
		if (archive->loading)
			memset(field, 0, size);
		return;
	}
	if (archive->loading)
		memcpy(field, archive->bytes + archive->at, size);
	else
		memcpy(archive->bytes + archive->at, field, size);
	archive->at += size;
}

void archive_bool(struct archive *archive, bool *field)
{
	uint8_t byte = !archive->loading && *field;

	archive_field(archive, byte);
	archive_expect(archive, byte <= 1, "flag");
	*field = byte;
}

void archive_text(struct archive *archive, char *field, size_t size)
{
	uint32_t length = archive->loading ? 0 : strlen(field);

	archive_field(archive, length);
	if (!archive_expect(archive, length < size, "text") && archive->loading)
		length = 0;
	archive_bytes(archive, field, length);
	if (archive->loading)
		field[length] = '\0';
}

void archive_descriptor(struct archive *archive, int *fd)
{
	if (archive->fds_used == archive->fd_room)
		archive_fail(archive, "its disks and shared folders have over %zu files open",
		             archive->fd_room);
	if (archive->failed) {
		*fd = archive->loading ? -1 : *fd;
	} else if (archive->loading) {
		*fd = archive->fds[archive->fds_used];
		archive->fds[archive->fds_used++] = -1;
	} else {
		archive->fds[archive->fds_used++] = *fd;
	}
}
