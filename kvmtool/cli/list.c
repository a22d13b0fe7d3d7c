#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/commands.h"
#include "client/checks.h"
#include "client/control.h"
#include "protocol/network_json.h"

enum { LIST_PATIENCE_MS = 5000, RETRY_US = 2000 };

struct listing {
	int home;
	json_t *json; /* the array to fill, or NULL to print a table */
	json_t *live; /* the pid of each name that was shown as live, and may have ended since */
};

static json_t *describe(const struct record *record, const char *state)
{
	json_t *item = json_pack("{sssissss?}", "name", record->name, "pid", record->pid, "state", state,
	                         "source", *record->source ? record->source : NULL);

	timing_describe(&record->timing, item);
	if (!record->ending.at) {
		template_status_describe(&record->template, item);
		network_status_describe(&record->network, item);
		describe_memory(item);
	}
	return item;
}

/* The record is optional, since the VM may be another kvmtool's. */
static void list_live(const char *name, void *context)
{
	const struct listing *listing = context;
	const char *state = "unresponsive";
	struct record record;
	struct client client;
	struct error error;
	int32_t pid, paused;
	bool has_keeper;
	json_t *item;
	int fd = record_open(listing->home, name, &record, &error);

	if (fd < 0 || record.ending.at)
		record = (struct record){ 0 };
	if (fd >= 0)
		close(fd);
	copy_text(record.name, name);
	if (client_open(&client, listing->home, name, LIST_PATIENCE_MS, &error) == 0 &&
	    client_ask(&client, MESSAGE_PID, &pid, &error) == 0 &&
	    client_ask(&client, MESSAGE_STATE, &paused, &error) == 0) {
		record.pid = pid;
		state = record.template.is_template ? "template"
		        : paused == STATE_PAUSED    ? "paused"
		                                    : "running";
	} else if (error.code != ETIMEDOUT) {
		state = NULL;
	} else if (record.template.is_template && !record.template.freeze_ns) {
		state = "template";
	}
	has_keeper = client.fd < 0 || check_keeper_lives(client.fd);
	client_close(&client);
	if (!state)
		return;
	json_object_set_new(listing->live, name, json_integer(record.pid));
	if (!listing->json) {
		printf("%5d %-20s %s%s%s\n", record.pid, name, state,
		       network_status_summary(&record.network).text,
		       has_keeper ? "" : " (keeper killed: no forks or timeout)");
		return;
	}
	item = describe(&record, state);
	if (!has_keeper)
		json_object_set_new(item, "keeper_killed", json_true());
	json_array_append_new(listing->json, item);
}

/* From the moment that a VM closes its socket until its keeper frees its name, it is in neither list. */
static void await_release(int home, struct record *record, int64_t deadline)
{
	struct record now;
	struct error ignored;
	int fd = record_open(home, record->name, &now, &ignored);

	if (fd < 0)
		return;
	while (now.is_ending && now_ns() < deadline && usleep(RETRY_US) == 0 &&
	       record_read(fd, &now, &ignored) == 0)
		continue;
	if (now.ending.at)
		*record = now;
	close(fd);
}

static void list_ended(const struct listing *listing)
{
	const int64_t deadline = now_ns() + LIST_PATIENCE_MS * (NS_PER_SECOND / 1000);
	struct record_list records;
	struct error error;

	if (record_list_all(listing->home, &records, &error) < 0)
		die_of(&error);
	for (struct record *record = records.items; record < records.items + records.count; record++) {
		const struct ending *ending = &record->ending;
		json_t *item;

		if (json_integer_value(json_object_get(listing->live, record->name)) == record->pid)
			continue;
		if (record->is_ending)
			await_release(listing->home, record, deadline);
		if (!ending->at)
			continue;
		if (!listing->json) {
			printf("%5d %-20s ended %d (%s)\n", record->pid, record->name, ending->status,
			       ending->reason);
			continue;
		}
		item = describe(record, "ended");
		json_object_update_new(item, json_pack("{sisssI}", "status", ending->status, "reason",
		                                       ending->reason, "ended_at",
		                                       (json_int_t)(ending->at / NS_PER_SECOND)));
		json_array_append_new(listing->json, item);
	}
	free(records.items);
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
		printf("%5s %-20s %s\n", "", name, "shut off");
}

int command_list(int argc, char **argv)
{
	bool live = false, rootfs = false, ended = false, json = false;
	const struct flag flags[] = {
		{ 'i', "run", NULL, "the live VMs", .on = &live },
		{ 'r', "rootfs", NULL, "the root file systems in $HOME/.lkvm", .on = &rootfs },
		{ 0, "ended", NULL, "the VMs that have ended, with their statuses", .on = &ended },
		{ 0, "json", NULL, "print an array, with each VM's source and start times", .on = &json },
		{ 0 },
	};
	const struct syntax syntax = { "list", "[FLAGS]", flags, NULL };
	struct listing listing;
	struct error error;

	options_parse(&syntax, argc, argv);
	if (!live && !rootfs && !ended)
		live = rootfs = true;
	listing = (struct listing){ open_home_or_die(), json ? json_array() : NULL, json_object() };
	if (!json)
		printf("%6s %-20s %s\n------------------------------------\n", "PID", "NAME", "STATE");
	if ((live && client_scan(listing.home, list_live, &listing, &error) < 0) ||
	    (rootfs && home_scan(listing.home, "", list_rootfs, &listing, &error) < 0))
		die_of(&error);
	if (ended)
		list_ended(&listing);
	json_decref(listing.live);
	if (json)
		print_json(listing.json);
	return 0;
}
