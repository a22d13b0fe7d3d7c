#include <stdio.h>
#include <sys/stat.h>

#include "base/util.h"
#include "cli/commands.h"
#include "client/fleet_tree.h"
#include "client/fleet_usage.h"
#include "protocol/network_json.h"

enum { LIST_PATIENCE_MS = 5000, NAME_WIDTH = 20 };

struct listing {
	int home;
	json_t *json; /* the array to fill, or NULL to print a table */
	int name_width;
};

static json_t *describe_usage(const struct fleet_vm *vm)
{
	const struct family_usage *total = &vm->family->usage;
	const struct vm_usage *own = &vm->usage;

	return json_pack("{sIsIsIsIsIs{sIsIsIsI}}", "cpu_ms", (json_int_t)own->cpu_ms, "private_kib",
	                 (json_int_t)own->private_kib, "shared_kib", (json_int_t)own->shared_kib,
	                 "private_disk_kib", (json_int_t)own->private_disk_kib, "shared_disk_kib",
	                 (json_int_t)own->shared_disk_kib, "family_total", "vms",
	                 (json_int_t)vm->family->live_count, "cpu_ms", (json_int_t)total->cpu_ms,
	                 "memory_kib", (json_int_t)total->memory_kib, "disk_kib",
	                 (json_int_t)total->disk_kib);
}

static json_t *describe(const struct fleet_vm *vm)
{
	const struct record *record = &vm->record;
	const struct ending *ending = &record->ending;
	json_t *item = json_pack("{sssissss?ss?}", "name", record->name, "pid", record->pid, "state",
	                         vm->state, "source", *record->source ? record->source : NULL, "family",
	                         record->family ? home_family_stem(record->family).text + 1 : NULL);

	timing_describe(&record->timing, item);
	if (ending->at) {
		json_object_update_new(item, json_pack("{sisssI}", "status", ending->status, "reason",
		                                       ending->reason, "ended_at",
		                                       (json_int_t)(ending->at / NS_PER_SECOND)));
		return item;
	}
	template_status_describe(&record->template, item);
	network_status_describe(&record->network, item);
	if (vm->usage.is_known)
		json_object_update_new(item, describe_usage(vm));
	if (vm->has_lost_keeper)
		json_object_set_new(item, "keeper_killed", json_true());
	return item;
}

static void print_vm(const struct listing *listing, const struct fleet_vm *vm, const char *label)
{
	const struct record *record = &vm->record;

	printf("%5d %-*s %s", record->pid, listing->name_width, label, vm->state);
	if (record->ending.at)
		printf(" %d (%s)\n", record->ending.status, record->ending.reason);
	else
		printf("%s%s\n", network_status_summary(&record->network).text,
		       vm->has_lost_keeper ? " (keeper killed: no forks or timeout)" : "");
}

/* Those that have ended, or else the live ones. */
static void list_vms(const struct listing *listing, const struct fleet *fleet, bool ended)
{
	for (size_t i = 0; i < fleet->count; i++) {
		const struct fleet_vm *vm = &fleet->vms[i];

		if (ended != (vm->record.ending.at != 0))
			continue;
		if (listing->json)
			json_array_append_new(listing->json, describe(vm));
		else
			print_vm(listing, vm, vm->record.name);
	}
}

static void draw_trees(const struct listing *listing, const struct fleet *fleet)
{
	for (size_t i = 0; i < fleet->family_count; i++) {
		if (fleet_tree_lacks_top(&fleet->families[i]))
			printf("%5s %s\n", "", "(first VM has ended)");
		for (const struct fleet_vm *vm = fleet->families[i].first_root; vm; vm = fleet_tree_next(vm))
			print_vm(listing, vm, fleet_tree_label(vm).text);
	}
}

/* The root file systems that kvmtool's `setup` makes. */
static void list_rootfs(const char *name, void *context)
{
	const struct listing *listing = context;
	struct error error;
	struct stat file;

	if (name_check(name, &error) < 0 || fstatat(listing->home, name, &file, 0) < 0 ||
	    !S_ISDIR(file.st_mode))
		return;
	if (listing->json)
		json_array_append_new(listing->json, json_pack("{sssnsssn}", "name", name, "pid", "state",
		                                               "shut off", "source"));
	else
		printf("%5s %-*s %s\n", "", listing->name_width, name, "shut off");
}

int command_list(int argc, char **argv)
{
	bool live = false, rootfs = false, ended = false, json = false, tree = false, usage = true;
	const struct flag flags[] = {
		{ 'i', "run", NULL, "the live VMs", .on = &live },
		{ 'r', "rootfs", NULL, "the root file systems in $HOME/.lkvm", .on = &rootfs },
		{ 0, "ended", NULL, "the VMs that have ended, with their statuses", .on = &ended },
		{ 0, "tree", NULL, "draw each family, with clones under their sources", .on = &tree },
		{ 0, "json", NULL, "print an array, with each VM's source, usage and start times",
		  .on = &json },
		{ 0, "usage", NULL, "measure usage for --json (default); --no-usage is quicker",
		  .on = &usage },
		{ 0 },
	};
	const struct syntax syntax = { "list", "[FLAGS]", flags, NULL };
	struct listing listing;
	struct fleet fleet;
	struct error error;

	options_parse(&syntax, argc, argv);
	if (tree && json)
		usage_error(&syntax,
		            "--tree is a drawing, and --json gives each VM's family and source; give one");
	if (!live && !rootfs && !ended)
		live = rootfs = true;
	listing = (struct listing){ open_home_or_die(), json ? json_array() : NULL, NAME_WIDTH };
	fleet = (struct fleet){ .home = listing.home };
	if (((live || tree) && fleet_add_live(&fleet, LIST_PATIENCE_MS, &error) < 0) ||
	    (ended && fleet_add_ended(&fleet, LIST_PATIENCE_MS, &error) < 0))
		die_of(&error);
	fleet_find_families(&fleet);
	if (tree)
		fleet_link_trees(&fleet);
	for (size_t i = 0; tree && i < fleet.count; i++)
		listing.name_width =
			MAX(listing.name_width, (int)strlen(fleet_tree_label(&fleet.vms[i]).text));
	if (json && usage)
		fleet_measure(&fleet);
	if (!json)
		printf("%6s %-*s %s\n------------------------------------\n", "PID", listing.name_width,
		       "NAME", "STATE");
	if (tree)
		draw_trees(&listing, &fleet);
	else
		list_vms(&listing, &fleet, false);
	if (rootfs && home_scan(listing.home, "", list_rootfs, &listing, &error) < 0)
		die_of(&error);
	if (!tree)
		list_vms(&listing, &fleet, true);
	fleet_free(&fleet);
	if (json)
		print_json(listing.json);
	return 0;
}
