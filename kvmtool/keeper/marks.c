/* A source's serial is below its clone's, so one pass over the serials goes down or up every tree. */
#include "keeper/marks.h"

#include <stdlib.h>

#include "base/util.h"
#include "family/lineage.h"

enum { SPARE_MARKS = 64 };

static struct marked_vm *find(const struct marks *marks, uint32_t serial)
{
	for (size_t i = 0; i < marks->count; i++)
		if (marks->items[i].serial == serial)
			return &marks->items[i];
	return NULL;
}

void marks_remove(struct marks *marks, uint32_t serial)
{
	struct marked_vm *old = find(marks, serial);

	if (old)
		*old = marks->items[--marks->count];
}

static uint32_t oldest_marked(const struct keeper *keeper, const struct marks *marks)
{
	uint32_t oldest = keeper->next_serial;

	for (size_t i = 0; i < marks->count; i++)
		oldest = MIN(oldest, marks->items[i].serial);
	return oldest;
}

/* Removes the marks of trees in which no VM lives. */
static void remove_ended(const struct keeper *keeper, struct marks *marks)
{
	const uint32_t first = oldest_marked(keeper, marks), count = keeper->next_serial - first;
	uint32_t *sources = count ? lineage_read(keeper->lineage, first, count) : NULL;
	bool *lives = sources ? calloc(count, sizeof(*lives)) : NULL;

	if (lives) {
		for (size_t i = 0; i < keeper->member_count; i++)
			if (keeper->members[i].serial >= first)
				lives[keeper->members[i].serial - first] = true;
		for (uint32_t i = count; i--;)
			if (lives[i] && sources[i] >= first)
				lives[sources[i] - first] = true;
		for (size_t i = marks->count; i--;)
			if (marks->items[i].serial < keeper->next_serial &&
			    !lives[marks->items[i].serial - first])
				marks->items[i] = marks->items[--marks->count];
	}
	free(lives);
	free(sources);
}

static int make_room(const struct keeper *keeper, struct marks *marks)
{
	struct marked_vm *items;
	size_t capacity;

	remove_ended(keeper, marks);
	capacity = 2 * marks->count + SPARE_MARKS;
	items = reallocarray(marks->items, capacity, sizeof(*items));
	if (!items)
		return -1;
	marks->items = items;
	marks->capacity = capacity;
	return 0;
}

int marks_set(const struct keeper *keeper, struct marks *marks, uint32_t serial, enum mark mark)
{
	struct marked_vm *old = find(marks, serial);

	if (old) {
		old->mark = old->mark == MARK_KEEP ? MARK_KEEP : mark;
		return 0;
	}
	if (marks->count == marks->capacity && make_room(keeper, marks) < 0)
		return -1;
	marks->items[marks->count++] = (struct marked_vm){ serial, mark };
	return 0;
}

static struct marks_in_force spread(const struct keeper *keeper, const struct marks *marks, uint32_t first,
                                    bool is_one_tree)
{
	const uint32_t count = keeper->next_serial - first;
	uint32_t *sources = first < keeper->next_serial ? lineage_read(keeper->lineage, first, count) : NULL;
	uint8_t *in_force = sources ? calloc(count, sizeof(*in_force)) : NULL;

	if (in_force) {
		for (size_t i = 0; i < marks->count; i++)
			if (marks->items[i].serial >= first && marks->items[i].serial < keeper->next_serial)
				in_force[marks->items[i].serial - first] = marks->items[i].mark;
		if (is_one_tree)
			in_force[0] = MARK_OWN;
		for (uint32_t i = 1; i < count; i++) {
			const uint8_t inherited =
				sources[i] >= first ? in_force[sources[i] - first] : MARK_NONE;

			if (in_force[i] == MARK_NONE || (is_one_tree && inherited == MARK_NONE))
				in_force[i] = inherited;
		}
	}
	free(sources);
	return (struct marks_in_force){ first, in_force };
}

struct marks_in_force marks_of_family(const struct keeper *keeper, const struct marks *marks)
{
	return spread(keeper, marks, oldest_marked(keeper, marks), false);
}

struct marks_in_force marks_of_tree(const struct keeper *keeper, const struct marks *marks, uint32_t top)
{
	return spread(keeper, marks, top, true);
}
