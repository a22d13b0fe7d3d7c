#include "keeper/trees.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "client/control.h"
#include "client/sync.h"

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
	const struct marks_in_force tree = marks_of_tree(keeper, marks, top);

	for (struct member_entry *member = keeper->members; member < keeper->members + keeper->member_count;
	     member++) {
		if (member->serial == spared || !is_owned(tree, member->serial))
			continue;
		member->is_stopping = true;
		tell_to_stop(keeper, member);
	}
	free(tree.marks);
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
	const struct marks_in_force family = marks_of_family(keeper, marks);
	bool has_any = false, needs_sync = false;
	pid_t syncer;

	for (struct member_entry *member = keeper->members; member < end; member++) {
		if (member->abandoned_by || !is_owned(family, member->serial))
			continue;
		member->abandoned_by = owner;
		member->is_stopping = has_any = true;
		needs_sync |= member->needs_sync;
	}
	free(family.marks);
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
