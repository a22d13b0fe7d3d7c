#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "client/control.h"
#include "client/export_disk.h"
#include "client/sync.h"
#include "family/lineage.h"

struct stopping {
	int home;
	const char *name, *except;
	bool tree, force;
	bool holding_spared; /* it was running, and we have paused it */
	struct record top;
	json_t *targets;  /* the names still to stop, as an object's keys */
	json_t *given_up; /* those that could not be stopped */
};

/* Returns once the name is free again, and for a family's last VM once its disks are merged. */
static int stop_one(int home, const char *name, struct error *error)
{
	struct record record;
	struct client client;
	int fd, result;

	if (client_open(&client, home, name, PATIENCE_MS, error) < 0)
		return -1;
	fd = record_open(home, name, &record, error);
	result = client_stop(&client, error);
	client_close(&client);
	if (fd >= 0 && result == 0)
		result = record_wait(fd, &record, error);
	if (fd >= 0 && result == 0 &&
	    !strncmp(record.ending.reason, REASON_UNMERGED, strlen(REASON_UNMERGED)))
		result = fail(error, "%s", record.ending.reason);
	if (fd >= 0)
		close(fd);
	return result;
}

/* Pauses or resumes a VM, and returns the state that it was in. */
static int change_state(int home, const char *name, enum message_type message, struct error *error)
{
	struct client client;
	int32_t before = 0;
	bool failed = client_open(&client, home, name, PATIENCE_MS, error) < 0 ||
	              client_change_state(&client, message, &before, error) < 0;

	client_close(&client);
	return failed ? -1 : before == STATE_PAUSED ? STATE_PAUSED : STATE_RUNNING;
}

/* The VM is paused first, so that its disks are of one moment. If one cannot be kept, it lives on. */
static int keep_disks(int home, const char *name, const struct texts *paths, struct error *error)
{
	int before = change_state(home, name, MESSAGE_PAUSE, error);
	unsigned int kept = 0;
	struct error ignored;

	if (before < 0)
		return -1;
	while (kept < paths->count && export_disk(home, name, kept, paths->items[kept], error) == 0)
		kept++;
	if (kept == paths->count)
		return 0;
	if (before == STATE_RUNNING)
		change_state(home, name, MESSAGE_RESUME, &ignored);
	return -1;
}

static void give_up(struct stopping *stopping, const char *name, const struct error *error)
{
	if (error->code != ENOENT) {
		complain(error);
		json_object_set_new_nocheck(stopping->given_up, name, json_null());
	}
}

static void add_target(const char *name, void *context)
{
	struct stopping *stopping = context;
	struct error error;

	if ((stopping->except && !strcmp(name, stopping->except)) ||
	    json_object_get(stopping->targets, name) || json_object_get(stopping->given_up, name))
		return;
	if (change_state(stopping->home, name, MESSAGE_PAUSE, &error) >= 0)
		json_object_set_new_nocheck(stopping->targets, name, json_null());
	else
		give_up(stopping, name, &error);
}

static void find_targets(struct stopping *stopping)
{
	struct record_list tree;
	struct error error;

	if (!stopping->tree) {
		if (client_scan(stopping->home, add_target, stopping, &error) < 0)
			die_of(&error);
		return;
	}
	if (lineage_list_tree(stopping->home, &stopping->top, &tree, &error) < 0)
		die_of(&error);
	for (size_t i = 0; i < tree.count; i++)
		if (!tree.items[i].ending.at)
			add_target(tree.items[i].name, stopping);
	free(tree.items);
}

/* If VMs keep turning up, the spared one may be making them, and would never let us finish. */
static void hold_spared(struct stopping *stopping)
{
	struct error ignored;

	if (stopping->except && !stopping->holding_spared)
		stopping->holding_spared = change_state(stopping->home, stopping->except, MESSAGE_PAUSE,
		                                        &ignored) == STATE_RUNNING;
}

/* A family that has just ended by itself has no socket, but may still be merging its disks. */
static void await_merges(const struct stopping *stopping)
{
	struct record_list all;
	struct error ignored;

	if (record_list_all(stopping->home, &all, &ignored) < 0)
		return;
	for (const struct record *listed = all.items; listed < all.items + all.count; listed++) {
		struct record record;
		int fd;

		if (listed->ending.at || (stopping->tree && listed->family != stopping->top.family))
			continue;
		fd = record_open(stopping->home, listed->name, &record, &ignored);
		if (fd >= 0 && record_has_ending(fd))
			record_wait(fd, &record, &ignored);
		fd_close(&fd);
	}
	free(all.items);
}

static void sync_many(const struct stopping *stopping)
{
	struct record_list list;
	struct error error;

	if ((stopping->tree ? lineage_list_tree(stopping->home, &stopping->top, &list, &error)
	                    : record_list_all(stopping->home, &list, &error)) < 0)
		die_of(&error);
	for (size_t i = 0; stopping->except && i < list.count; i++)
		list.items[i].needs_sync &= strcmp(list.items[i].name, stopping->except) != 0;
	sync_before_end(stopping->home, list.items, list.count);
	free(list.items);
}

static void sync_one(const struct stopping *stopping, bool keeps_disks)
{
	struct record record;
	struct error ignored;
	int fd = record_open(stopping->home, stopping->name, &record, &ignored);

	if (keeps_disks)
		sync_before_copy(stopping->home, stopping->name, true);
	else if (fd >= 0)
		sync_before_end(stopping->home, &record, 1);
	fd_close(&fd);
}

/*
 * A guest that keeps forking would refill each place that a stop frees. So all are paused first, until no new
 * one turns up; and a fork that was under way even then is caught by the next round.
 */
static int stop_many(struct stopping *stopping)
{
	struct error error;
	const char *name;
	json_t *unused;
	size_t known, searches = 0;

	if (!stopping->force)
		sync_many(stopping);
	stopping->targets = json_object();
	stopping->given_up = json_object();
	do {
		json_object_clear(stopping->targets);
		do {
			known = json_object_size(stopping->targets);
			/* With nobody forking, there are two searches in the first round and one in the next.
			 */
			if (++searches > 3)
				hold_spared(stopping);
			find_targets(stopping);
		} while (json_object_size(stopping->targets) > known);
		json_object_foreach (stopping->targets, name, unused)
			if (stop_one(stopping->home, name, &error) < 0)
				give_up(stopping, name, &error);
	} while (known);
	if (stopping->holding_spared &&
	    change_state(stopping->home, stopping->except, MESSAGE_RESUME, &error) < 0)
		give_up(stopping, stopping->except, &error);
	await_merges(stopping);
	return json_object_size(stopping->given_up) ? EXIT_FATAL : 0;
}

int command_stop(int argc, char **argv)
{
	struct stopping stopping = { 0 };
	struct texts kept_disks = { 0 };
	bool all = false;
	const struct flag flags[] = {
		NAME_FLAG(&stopping.name),
		ALL_FLAG(&all),
		{ 0, "tree", NULL, "the VM, live or ended, and all its descendants", .on = &stopping.tree },
		{ 0, "except", "NAME", "with --tree or --all, spare this one VM", .text = &stopping.except },
		{ 0, "keep-disk", "FILE",
		  "first write its disk out as a plain image; repeat for further disks",
		  .texts = &kept_disks },
		FORCE_FLAG(&stopping.force),
		{ 0 },
	};
	const struct syntax syntax = {
		"stop", "(-n NAME [--tree | --keep-disk FILE] | --all) [--except NAME] [--force]", flags, NULL
	};
	struct record spared;
	struct error error;

	options_parse(&syntax, argc, argv);
	require_name_or_all(&syntax, stopping.name, all);
	if (all && stopping.tree)
		usage_error(&syntax, "--tree goes with -n, not --all");
	if (stopping.except && !all && !stopping.tree)
		usage_error(&syntax, "--except goes with --tree or --all");
	if (kept_disks.count && (all || stopping.tree))
		usage_error(&syntax, "--keep-disk is for one VM, not --tree or --all");
	stopping.home = open_home_or_die();
	/* A misspelt name must not cost the VM that was to be kept. */
	if (stopping.except)
		close(open_record_or_die(stopping.home, stopping.except, &spared));
	if (stopping.tree)
		close(open_record_or_die(stopping.home, stopping.name, &stopping.top));
	if (all || stopping.tree)
		return stop_many(&stopping);
	if (!stopping.force)
		sync_one(&stopping, kept_disks.count);
	if ((kept_disks.count && keep_disks(stopping.home, stopping.name, &kept_disks, &error) < 0) ||
	    stop_one(stopping.home, stopping.name, &error) < 0)
		die_of(&error);
	return 0;
}
