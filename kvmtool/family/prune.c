#include "family/prune.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "family/lineage.h"

enum { SECONDS_PER_DAY = 24 * 60 * 60 };

struct pruning {
	int home;
	struct record_list records;
};

static int latest_ending_first(const void *a, const void *b)
{
	int64_t left = ((const struct record *)a)->ending.at, right = ((const struct record *)b)->ending.at;

	return (left < right) - (left > right);
}

void prune_record(int home, const struct record *listed)
{
	struct record current;
	struct error ignored;
	int fd;

	home_lock(home);
	fd = record_open(home, listed->name, &current, &ignored);
	if (fd >= 0) {
		if (current.ending.at == listed->ending.at)
			unlinkat(home, home_file(listed->name, RECORD_SUFFIX).text, 0);
		close(fd);
	}
	home_unlock(home);
}

/* The age test spares a family that began after the records were listed. */
static void prune_lineage(const char *stem, void *context)
{
	const struct pruning *pruning = context;
	struct file_name name = home_file(stem, LINEAGE_SUFFIX);
	uint64_t family = home_family_of(stem);
	struct stat file;

	for (size_t i = 0; i < pruning->records.count; i++)
		if (pruning->records.items[i].family == family)
			return;
	if (fstatat(pruning->home, name.text, &file, 0) == 0 && file.st_mtime < time(NULL) - SECONDS_PER_DAY)
		unlinkat(pruning->home, name.text, 0);
}

static void prune_keeper_socket(const char *stem, void *home)
{
	fd_close(&(int){ home_connect_or_delete(*(int *)home, stem, KEEPER_SUFFIX) });
}

static void prune_home(int home)
{
	int64_t oldest = clock_ns(CLOCK_REALTIME) - NS_PER_SECOND * SECONDS_PER_DAY * RECORD_KEEP_DAYS;
	struct pruning pruning = { .home = home };
	struct record_list *records = &pruning.records;
	struct error ignored;

	if (record_list_all(home, records, &ignored) < 0)
		return;
	if (records->count)
		qsort(records->items, records->count, sizeof(*records->items), latest_ending_first);
	for (size_t i = 0; i < records->count; i++) {
		const struct record *record = &records->items[i];

		if (record->ending.at && (i >= RECORD_KEEP_COUNT || record->ending.at < oldest))
			prune_record(home, record);
	}
	home_scan(home, LINEAGE_SUFFIX, prune_lineage, &pruning, &ignored);
	home_scan(home, KEEPER_SUFFIX, prune_keeper_socket, &home, &ignored);
	free(records->items);
}

/* The child opens the folder again, so that it does not share the caller's flock(2). */
void prune_in_background(int home)
{
	if (fork() != 0)
		return;
	home = openat(home, ".", O_RDONLY | O_DIRECTORY);
	fd_close_others(&home, 1);
	prune_home(home);
	_exit(0);
}
