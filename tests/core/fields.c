/* Loads the bytes 1, 2 and 3 as the given format version, through a table with a field of version 2. */
#include <stdio.h>
#include <stdlib.h>

#include "base/fields.h"

struct thing {
	uint8_t old, added, last;
};

static const struct field thing_fields[] = { SAVED(thing, old, 1), SAVED(thing, added, 2),
	                                     SAVED(thing, last, 1), NOT_SAVED() };

int main(int argc, char **argv)
{
	struct archive archive = { .loading = true,
		                   .version = strtoul(argv[argc - 1], NULL, 10),
		                   .bytes = (uint8_t[]){ 1, 2, 3 },
		                   .size = 3 };
	struct thing thing = { .added = 9 };

	archive_fields(&archive, &thing, thing_fields);
	printf("%d %d %d\n", thing.old, thing.added, thing.last);
	return archive.failed;
}
