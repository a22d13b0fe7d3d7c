#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "family/lineage.h"

/* The oldest VM to have failed. */
struct verdict {
	uint32_t serial;
	int status;
	json_t *told; /* the names that have been reported, since a tree is listed more than once */
};

static bool has_reason(const struct record *ended, const char *start)
{
	return !strncmp(ended->ending.reason, start, strlen(start));
}

/* A guest can choose any status, so the status alone would not show that a limit or a signal was the cause.
 */
static void tell_of_kill(struct verdict *verdict, const struct record *ended)
{
	if (json_object_get(verdict->told, ended->name))
		return;
	if (has_reason(ended, REASON_LIMIT))
		diag(DIAG_ERROR, DIAG_ERROR, "'%s' was %s", ended->name, ended->ending.reason);
	else if (has_reason(ended, REASON_COMMAND_KILLED))
		diag(DIAG_ERROR, DIAG_ERROR, "'%s' ended: %s", ended->name, ended->ending.reason);
	else
		return;
	json_object_set_new(verdict->told, ended->name, json_true());
}

static void judge(struct verdict *verdict, const struct record *ended)
{
	tell_of_kill(verdict, ended);
	if (ended->ending.status && (!verdict->status || ended->serial < verdict->serial))
		*verdict = (struct verdict){ ended->serial, ended->ending.status, verdict->told };
}

static void wait_or_die(int fd, struct record *record)
{
	struct error error;

	if (record_wait(fd, record, &error) < 0)
		die_of(&error);
	close(fd);
}

/* Returns at once if the name has since gone to another VM. */
static void wait_for_member(int home, const struct record *listed, struct verdict *verdict)
{
	struct record record;
	struct error error;
	int fd = record_open(home, listed->name, &record, &error);

	if (fd < 0)
		return;
	if (record.family != listed->family || record.serial != listed->serial) {
		close(fd);
		return;
	}
	wait_or_die(fd, &record);
	judge(verdict, &record);
}

/*
 * A VM ends only after its clones have their records. Listing is not atomic, though, so the tree is finished
 * only when two listings in a row show the same VMs, all ended.
 */
static void wait_for_descendants(int home, const struct record *top, struct verdict *verdict)
{
	size_t settled = SIZE_MAX;

	for (;;) {
		struct record_list tree;
		struct error error;
		bool any_live = false;

		if (lineage_list_tree(home, top, &tree, &error) < 0)
			die_of(&error);
		for (const struct record *member = tree.items; member < tree.items + tree.count; member++) {
			any_live |= !member->ending.at;
			if (member->ending.at)
				judge(verdict, member);
			else
				wait_for_member(home, member, verdict);
		}
		free(tree.items);
		if (!any_live && tree.count == settled)
			return;
		settled = any_live ? SIZE_MAX : tree.count;
	}
}

int command_wait(int argc, char **argv)
{
	const char *name = NULL;
	bool tree = false;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 0, "tree", NULL, "its descendants too; the status is that of the oldest to fail",
		  .on = &tree },
		{ 0 },
	};
	const struct syntax syntax = { "wait", "-n NAME [--tree]", flags, NULL };
	struct verdict verdict = { .told = json_object() };
	struct record record;
	int home;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	home = open_home_or_die();
	wait_or_die(open_record_or_die(home, name, &record), &record);
	judge(&verdict, &record);
	if (tree)
		wait_for_descendants(home, &record, &verdict);
	json_decref(verdict.told);
	return verdict.status;
}
