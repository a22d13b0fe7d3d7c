#include "base/fields.h"

/* NOLINTNEXTLINE(misc-no-recursion): tables nest only as deep as their structs do. */
void archive_fields(struct archive *archive, void *whole, const struct field *fields)
{
	for (const struct field *field = fields; field->since && !archive->failed; field++) {
		void *member = (char *)whole + field->offset;

		if (archive->loading && field->since > archive->version)
			continue;
		if (field->archive)
			field->archive(whole, archive);
		else if (field->nested)
			archive_fields(archive, member, field->nested);
		else if (field->is_bool)
			archive_bool(archive, member);
		else
			archive_bytes(archive, member, field->size);
	}
}
