#include "records.h"

#include <unistd.h>

#include "base/util.h"
#include "family/record.h"

/* No name is used twice, so this needs no lock. */
void records_note_ended(struct records *records, int home, const char *name)
{
	const char *oldest = records->names[records->next];
	struct record record;
	struct error ignored;
	int fd = record_open(home, oldest, &record, &ignored);

	if (fd >= 0) {
		if (record.ending.at)
			unlinkat(home, home_file(oldest, RECORD_SUFFIX).text, 0);
		close(fd);
	}
	copy_text(records->names[records->next], name);
	records->next = (records->next + 1) % ENDED_CLONES_KEPT;
}
