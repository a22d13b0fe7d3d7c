#include "client/export_disk.h"
#include "cli/commands.h"
#include "client/sync.h"
#include "protocol/host_needs.h"

int command_export_disk(int argc, char **argv)
{
	const char *name = NULL, *path = NULL;
	bool force = false;
	long index = 0;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 0, "index", "N", "which disk, counted from 0 in the order of -d", 0, DISKS_MAX - 1,
		  .integer = &index },
		FORCE_FLAG(&force),
		{ 0, "n", "NAME", .text = &name },
		{ 0 },
	};
	const struct syntax syntax = { "export-disk", "-n NAME [--index N] [--force] FILE", flags, &path };
	struct error error;
	int home;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	if (!path)
		usage_error(&syntax, "name the file to write");
	home = open_home_or_die();
	if (!force)
		sync_before_copy(home, name, false);
	if (export_disk(home, name, index, path, &error) < 0)
		die_of(&error);
	return 0;
}
