#include "family/lineage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/io.h"
#include "base/util.h"

static struct file_name lineage_file(uint64_t family)
{
	return home_file(home_family_stem(family).text, LINEAGE_SUFFIX);
}

int lineage_add(int home, int *fd, const struct record *clone, uint32_t source, struct error *error)
{
	if (*fd < 0)
		*fd = openat(home, lineage_file(clone->family).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (*fd < 0 || pwrite(*fd, &source, sizeof(source), (off_t)(clone->serial * sizeof(source))) < 0)
		return fail_errno(error, "cannot write $HOME/.lkvm/%s", lineage_file(clone->family).text);
	return 0;
}

uint32_t *lineage_read(int fd, uint32_t first, uint32_t count)
{
	uint32_t *sources = calloc(count, sizeof(*sources));

	if (sources)
		io_read(fd, sources, count * sizeof(*sources), first * sizeof(*sources));
	for (uint32_t i = 0; sources && i < count; i++)
		sources[i] = sources[i] < first + i ? sources[i] : 0;
	return sources;
}

uint32_t lineage_count(int home, uint64_t family)
{
	struct stat file;

	return fstatat(home, lineage_file(family).text, &file, 0) < 0 ? 1 : file.st_size / sizeof(uint32_t);
}

uint32_t *lineage_read_all(int home, uint64_t family, uint32_t *count)
{
	int fd = openat(home, lineage_file(family).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	uint32_t *sources;

	*count = lineage_count(home, family);
	sources = fd < 0 ? NULL : lineage_read(fd, 0, *count);
	fd_close(&fd);
	return sources;
}

/* Sets in_tree[i] for each of the first `count` serials that is `top` or descends from it. */
static int mark_tree(int home, const struct record *top, bool *in_tree, size_t count, struct error *error)
{
	int fd = openat(home, lineage_file(top->family).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	size_t serial = 0;
	uint32_t source;

	if (!file)
		return fail_errno(error, "cannot tell what descends from '%s': $HOME/.lkvm/%s", top->name,
		                  lineage_file(top->family).text);
	for (; serial < count && fread(&source, sizeof(source), 1, file) == 1; serial++)
		in_tree[serial] = serial == top->serial || (source < serial && in_tree[source]);
	fclose(file);
	if (serial < count)
		return fail(error, "$HOME/.lkvm/%s is cut short; name the VMs one by one",
		            lineage_file(top->family).text);
	return 0;
}

static int by_serial(const void *a, const void *b)
{
	uint32_t left = ((const struct record *)a)->serial, right = ((const struct record *)b)->serial;

	return (left > right) - (left < right);
}

int lineage_list_tree(int home, const struct record *top, struct record_list *list, struct error *error)
{
	size_t serials = (size_t)top->serial + 1, kept = 0;
	bool *in_tree;
	int result = 0;

	if (record_list_all(home, list, error) < 0)
		return -1;
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i].family == top->family)
			serials = MAX(serials, (size_t)list->items[i].serial + 1);
	in_tree = calloc(serials, sizeof(*in_tree));
	if (!in_tree)
		return fail_errno(error, "cannot list what descends from '%s'", top->name);
	in_tree[top->serial] = true;
	if (serials > (size_t)top->serial + 1)
		result = mark_tree(home, top, in_tree, serials, error);
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i].family == top->family && in_tree[list->items[i].serial])
			list->items[kept++] = list->items[i];
	free(in_tree);
	list->count = kept;
	if (kept)
		qsort(list->items, kept, sizeof(*list->items), by_serial);
	return result;
}
