#include "keeper/trees.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "client/control.h"
#include "client/sync.h"
#include "family/lineage.h"

static struct marked_vm *find_mark(const struct marks *marks, uint32_t serial)
{
	for (size_t i = 0; i < marks->count; i++)
		if (marks->items[i].serial == serial)
			return &marks->items[i];
	return NULL;
}

int marks_set(struct marks *marks, uint32_t serial, enum mark mark)
{
	struct marked_vm *old = find_mark(marks, serial), *items;

	if (old) {
		old->mark = old->mark == MARK_KEEP ? MARK_KEEP : mark;
		return 0;
	}
	items = reallocarray(marks->items, marks->count + 1, sizeof(*items));
	if (!items)
		return -1;
	marks->items = items;
	items[marks->count++] = (struct marked_vm){ serial, mark };
	return 0;
}

void marks_disown(struct marks *marks, uint32_t serial)
{
	struct marked_vm *old = find_mark(marks, serial);

	if (old && old->mark == MARK_OWN)
		*old = marks->items[--marks->count];
}

/* A source's serial is below its clone's, so the walk up can end at `top`'s. */
static bool is_in_tree(const struct keeper *keeper, const struct marks *marks, uint32_t top, uint32_t serial)
{
	const struct marked_vm *nearest = NULL;

	for (; serial > top; serial = lineage_source(keeper->lineage, serial))
		nearest = nearest ?: find_mark(marks, serial);
	return serial == top && (!nearest || nearest->mark == MARK_OWN);
}

static bool is_owned(const struct keeper *keeper, const struct marks *marks, uint32_t oldest, uint32_t serial)
{
	const struct marked_vm *nearest;

	while (!(nearest = find_mark(marks, serial)) && serial > oldest)
		serial = lineage_source(keeper->lineage, serial);
	return nearest && nearest->mark == MARK_OWN;
}

/* It never waits. The VM reads the message even though the connection has closed. */
static void tell_to_stop(const struct keeper *keeper, const struct member_entry *member)
{
	struct client client = { home_connect(keeper->config.home, member->name, SOCKET_SUFFIX), 0,
		                 member->name };

	client_tell(&client, MESSAGE_STOP, &(struct error){ 0 });
	client_close(&client);
}

void trees_stop(struct keeper *keeper, const struct marks *marks, uint32_t top, uint32_t spared)
{
	for (struct member_entry *member = keeper->members; member < keeper->members + keeper->member_count;
	     member++) {
		if (member->serial == spared || !is_in_tree(keeper, marks, top, member->serial))
			continue;
		member->is_stopping = true;
		tell_to_stop(keeper, member);
	}
}

/* It is killed if it has not obeyed in time. */
static void stop_abandoned(struct keeper *keeper, struct member_entry *member)
{
	tell_to_stop(keeper, member);
	member->deadline = MIN(member->deadline, now_ns() + PATIENCE_MS * (NS_PER_SECOND / 1000));
	keeper->next_deadline = MIN(keeper->next_deadline, member->deadline);
}

/* A guest may take long to write out its caches, so a child of the keeper asks for that. */
static pid_t sync_in_child(const struct keeper *keeper, const struct owner *owner)
{
	const pid_t child = fork();
	int home, patience_ms = SYNC_MS;

	if (child != 0)
		return child;
	home = openat(keeper->config.home, ".", O_RDONLY | O_DIRECTORY);
	fd_close_others(&home, 1);
	for (size_t i = 0; i < keeper->member_count; i++)
		if (keeper->members[i].abandoned_by == owner && keeper->members[i].needs_sync)
			sync_next(home, keeper->members[i].name, &patience_ms);
	_exit(0);
}

bool trees_stop_owned(struct keeper *keeper, const struct marks *marks, const struct owner *owner)
{
	struct member_entry *const end = keeper->members + keeper->member_count;
	uint32_t oldest = UINT32_MAX;
	bool has_any = false, needs_sync = false;
	pid_t syncer;

	for (size_t i = 0; i < marks->count; i++)
		oldest = MIN(oldest, marks->items[i].serial);
	for (struct member_entry *member = keeper->members; member < end; member++) {
		if (member->abandoned_by || !is_owned(keeper, marks, oldest, member->serial))
			continue;
		member->abandoned_by = owner;
		member->is_stopping = has_any = true;
		needs_sync |= member->needs_sync;
	}
	syncer = needs_sync ? sync_in_child(keeper, owner) : -1;
	for (struct member_entry *member = keeper->members; member < end; member++) {
		if (member->abandoned_by == owner && member->needs_sync && syncer > 0)
			member->syncer = syncer;
		else if (member->abandoned_by == owner)
			stop_abandoned(keeper, member);
	}
	return has_any;
}

void trees_note_death(struct keeper *keeper, pid_t child)
{
	for (struct member_entry *member = keeper->members; member < keeper->members + keeper->member_count;
	     member++) {
		if (!member->syncer || member->syncer != child)
			continue;
		member->syncer = 0;
		stop_abandoned(keeper, member);
	}
}
