#include <unistd.h>

#include "cli/commands.h"
#include "client/control.h"
#include "client/export_disk.h"
#include "client/stop.h"
#include "client/sync.h"

/* The VM is paused first, so that its disks are of one moment. If one cannot be kept, it lives on. */
static int keep_disks(int home, const char *name, const struct texts *paths, struct error *error)
{
	int before = client_change_state_of(home, name, MESSAGE_PAUSE, error);
	unsigned int kept = 0;
	struct error ignored;

	if (before < 0)
		return -1;
	while (kept < paths->count && export_disk(home, name, kept, paths->items[kept], error) == 0)
		kept++;
	if (kept == paths->count)
		return 0;
	if (before == STATE_RUNNING)
		client_change_state_of(home, name, MESSAGE_RESUME, &ignored);
	return -1;
}

static void sync_one(int home, const char *name, bool keeps_disks)
{
	const struct record record = stop_list_one(home, name);

	if (keeps_disks)
		sync_before_copy(home, name, true);
	else
		sync_before_end(home, &record, 1);
}

int command_stop(int argc, char **argv)
{
	const char *name = NULL, *except = NULL;
	struct texts kept_disks = { 0 };
	bool all = false, tree = false, force = false;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		ALL_FLAG(&all),
		{ 0, "tree", NULL, "the VM, live or ended, and all its descendants", .on = &tree },
		{ 0, "except", "NAME", "with --tree or --all, spare this one VM", .text = &except },
		{ 0, "keep-disk", "FILE",
		  "first write its disk out as a plain image; repeat for further disks",
		  .texts = &kept_disks },
		FORCE_FLAG(&force),
		{ 0 },
	};
	const struct syntax syntax = {
		"stop", "(-n NAME [--tree | --keep-disk FILE] | --all) [--except NAME] [--force]", flags, NULL
	};
	struct record top, spared;
	struct error error;
	int home;

	options_parse(&syntax, argc, argv);
	require_name_or_all(&syntax, name, all);
	if (all && tree)
		usage_error(&syntax, "--tree goes with -n, not --all");
	if (except && !all && !tree)
		usage_error(&syntax, "--except goes with --tree or --all");
	if (kept_disks.count && (all || tree))
		usage_error(&syntax, "--keep-disk is for one VM, not --tree or --all");
	home = open_home_or_die();
	/* A misspelt name must not cost the VM that was to be kept. */
	if (except)
		close(open_record_or_die(home, except, &spared));
	if (tree)
		close(open_record_or_die(home, name, &top));
	if (all || tree)
		return stop_many(&(struct stop_order){ home, tree ? &top : NULL, except ? &spared : NULL,
		                                       force })
		               ? 0
		               : EXIT_FATAL;
	if (!force)
		sync_one(home, name, kept_disks.count);
	if ((kept_disks.count && keep_disks(home, name, &kept_disks, &error) < 0) ||
	    stop_named(home, name, &error) < 0)
		die_of(&error);
	return 0;
}
