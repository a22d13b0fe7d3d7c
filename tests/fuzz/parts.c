#include "parts.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "wrap.h"

enum { FIELDS_MAX = 4096, EDITS_MAX = 16 };
enum { PART_MASK = 0x3f, INSERT = 0x40, REMOVE = 0x80 }; /* with neither, the bytes overwrite */

static struct fields {
	size_t count, at[FIELDS_MAX];
} fields[PARTS + 1], *noting = &fields[PARTS];

void parts_note_fields(enum part_name part)
{
	noting = &fields[part];
	noting->count = 0;
}

static void note(const struct archive *archive)
{
	if (noting->count < FIELDS_MAX)
		noting->at[noting->count++] = archive->at;
}

STAND_IN(void, archive_bytes, struct archive *archive, void *field, size_t size)
{
	note(archive);
	real_archive_bytes(archive, field, size);
}

STAND_IN(void, archive_bool, struct archive *archive, bool *field)
{
	note(archive);
	real_archive_bool(archive, field);
}

STAND_IN(void, archive_text, struct archive *archive, char *field, size_t size)
{
	note(archive);
	real_archive_text(archive, field, size);
}

/* A part that is no archive has a field every eight bytes. */
static size_t start_of(enum part_name part, uint16_t field)
{
	size_t count = fields[part].count;

	return count ? fields[part].at[count - 1 - (UINT16_MAX - field) % count] : field * sizeof(uint64_t);
}

static void splice(struct archive *old, size_t at, size_t removed, struct feed added)
{
	struct archive new = { 0 };

	archive_bytes(&new, old->bytes, at);
	archive_bytes(&new, (void *)added.bytes, added.size);
	if (at + removed < old->at)
		archive_bytes(&new, old->bytes + at + removed, old->at - at - removed);
	free(old->bytes);
	old->bytes = new.bytes;
	old->size = new.size;
	old->at = new.at;
}

void parts_edit(enum part_name part, struct archive *bytes, struct feed edits)
{
	for (int count = 0; edits.size && count < EDITS_MAX; count++) {
		uint8_t how = input8(&edits);
		size_t at = start_of(part, input16(&edits));
		struct feed added;

		at = (at + input8(&edits)) % (bytes->at + 1);
		added = input_take(&edits, input8(&edits));
		if ((how & PART_MASK) % PARTS == part)
			splice(bytes, at, how & INSERT ? 0 : added.size,
			       input_take(&added, how & REMOVE ? 0 : SIZE_MAX));
	}
}
