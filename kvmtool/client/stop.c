#include "client/stop.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "client/control.h"
#include "client/keeper.h"
#include "client/sync.h"
#include "family/lineage.h"

/* `fd` is the VM's record, or -1. With `may_have_ended`, a VM that no longer listens is no failure. */
static int stop_and_wait(int home, int fd, struct record *record, bool may_have_ended, struct error *error)
{
	struct client client = { .fd = -1 };
	int result = 0;

	if (!may_have_ended || !(record->ending.at || record->is_ending))
		result = client_open(&client, home, record->name, PATIENCE_MS, error) < 0
		                 ? -1
		                 : client_stop(&client, error);
	client_close(&client);
	if (result < 0 && !(may_have_ended && error->code == ENOENT))
		return -1;
	if (fd < 0 || (result < 0 && !record_has_ending(fd)))
		return 0;
	if (record_wait(fd, record, error) < 0)
		return -1;
	if (!strncmp(record->ending.reason, REASON_UNMERGED, strlen(REASON_UNMERGED)))
		return fail(error, "%s", record->ending.reason);
	return 0;
}

/* Returns its descriptor, or -1 with just the name in `record`. */
static int open_live_record(int home, const char *name, struct record *record)
{
	int fd = record_open(home, name, record, &(struct error){ 0 });

	if (fd >= 0 && !record->ending.at)
		return fd;
	fd_close(&fd);
	*record = (struct record){ 0 };
	copy_text(record->name, name);
	return -1;
}

int stop_named(int home, const char *name, struct error *error)
{
	struct record record;
	int fd, result;

	if (name_check(name, error) < 0)
		return -1;
	fd = open_live_record(home, name, &record);
	result = stop_and_wait(home, fd, &record, false, error);
	fd_close(&fd);
	return result;
}

struct record stop_list_one(int home, const char *name)
{
	struct record record;

	fd_close(&(int){ open_live_record(home, name, &record) });
	return record;
}

int stop_listed(int home, struct record *listed, struct error *error)
{
	struct record now = *listed;
	int fd = -1, result = 0;

	if (*listed->magic && (fd = record_open(home, listed->name, &now, error)) < 0)
		return error->code == ENOENT ? 0 : -1;
	if (now.family == listed->family && now.serial == listed->serial) {
		result = stop_and_wait(home, fd, &now, true, error);
		listed->ending = now.ending;
	}
	fd_close(&fd);
	return result;
}

struct stopping {
	const struct stop_order *order;
	struct record_list targets;
	json_t *listed;   /* the names of those, as an object's keys */
	json_t *given_up; /* the names of those that were tried, and were not seen to end */
	json_t *answered; /* the families whose keepers have done the stopping */
	bool has_failed;
	bool holds_spared; /* it was running, and we have paused it */
	bool is_late;      /* the first round is over */
};

static bool has_keeper(const struct stopping *stopping, const struct record *record)
{
	return json_object_get(stopping->answered, home_family_stem(record->family).text);
}

static void add_target(struct stopping *stopping, const struct record *record)
{
	const struct record *spared = stopping->order->spared;
	struct record_list *targets = &stopping->targets;

	/* Once its keeper has stopped the rest, what turns up in the spared VM's family is its own. */
	if (spared &&
	    (!strcmp(record->name, spared->name) ||
	     (stopping->is_late && record->family == spared->family && has_keeper(stopping, spared))))
		return;
	if (json_object_get(stopping->listed, record->name) ||
	    json_object_get(stopping->given_up, record->name))
		return;
	targets->items = reallocarray(targets->items, targets->count + 1, sizeof(*targets->items));
	if (!targets->items)
		die(EXIT_FATAL, "out of memory while reading $HOME/.lkvm; free some");
	targets->items[targets->count++] = *record;
	json_object_set_new_nocheck(stopping->listed, record->name, json_null());
}

/* A socket with no live record is another kvmtool's, or a stale one that trying it will delete. */
static void add_if_unrecorded(const char *name, void *context)
{
	struct stopping *stopping = context;
	struct record record;

	if (json_object_get(stopping->listed, name))
		return;
	record = stop_list_one(stopping->order->home, name);
	add_target(stopping, &record);
}

/* A family that has just ended by itself is listed too, since it may still be merging its disks. */
static void find_targets(struct stopping *stopping)
{
	const struct stop_order *order = stopping->order;
	struct record_list all;
	struct error error;

	if ((order->top ? lineage_list_tree(order->home, order->top, &all, &error)
	                : record_list_all(order->home, &all, &error)) < 0)
		die_of(&error);
	for (size_t i = 0; i < all.count; i++)
		if (!all.items[i].ending.at)
			add_target(stopping, &all.items[i]);
	free(all.items);
	if (!order->top && client_scan(order->home, add_if_unrecorded, stopping, &error) < 0)
		die_of(&error);
}

static void ask_keeper(struct stopping *stopping, uint64_t family, uint32_t top)
{
	const struct record *spared = stopping->order->spared;
	const bool has_spared = spared && spared->family == family;

	if (keeper_stop_tree(stopping->order->home, family, top, has_spared ? spared->serial : NO_SERIAL))
		json_object_set_new(stopping->answered, home_family_stem(family).text, json_null());
}

static void ask_keeper_at(const char *stem, void *stopping)
{
	ask_keeper(stopping, home_family_of(stem), 0);
}

static void give_up(struct stopping *stopping, const struct record *vm, const struct error *error)
{
	if (error) {
		complain(error);
		stopping->has_failed = true;
	}
	json_object_set_new_nocheck(stopping->given_up, vm->name, json_null());
}

/* Returns whether it has paused any of the targets from `first` on. */
static bool pause_those_without_keeper(struct stopping *stopping, size_t first)
{
	bool has_paused = false;
	struct error error;

	for (size_t i = first; i < stopping->targets.count; i++) {
		const struct record *vm = &stopping->targets.items[i];

		if (has_keeper(stopping, vm) || vm->is_ending)
			continue;
		if (client_change_state_of(stopping->order->home, vm->name, MESSAGE_PAUSE, &error) >= 0)
			has_paused = true;
		else if (error.code != ENOENT)
			give_up(stopping, vm, &error);
	}
	return has_paused;
}

/*
 * An earlier release's keeper does not listen, and so lets a guest that keeps forking refill each place that
 * a stop frees. Such VMs are paused until no new one turns up, and so is a spared one that may be their
 * source.
 */
static void find_and_hold_targets(struct stopping *stopping)
{
	const struct stop_order *order = stopping->order;
	size_t first = 0;

	find_targets(stopping);
	while (pause_those_without_keeper(stopping, first)) {
		if ((first || stopping->is_late) && order->spared && !has_keeper(stopping, order->spared) &&
		    !stopping->holds_spared)
			stopping->holds_spared =
				client_change_state_of(order->home, order->spared->name, MESSAGE_PAUSE,
			                               &(struct error){ 0 }) == STATE_RUNNING;
		first = stopping->targets.count;
		find_targets(stopping);
	}
}

/*
 * The keepers do the stopping, and this lists the VMs before and after, to wait for each. That also stops
 * those that have no keeper.
 */
static void take_round(struct stopping *stopping)
{
	const struct stop_order *order = stopping->order;
	struct error error;

	if (order->top)
		ask_keeper(stopping, order->top->family, order->top->serial);
	else if (home_scan(order->home, KEEPER_SUFFIX, ask_keeper_at, stopping, &error) < 0)
		die_of(&error);
	find_and_hold_targets(stopping);
	for (size_t i = 0; i < stopping->targets.count; i++) {
		struct record *vm = &stopping->targets.items[i];

		if (json_object_get(stopping->given_up, vm->name))
			continue;
		if (stop_listed(order->home, vm, &error) < 0)
			give_up(stopping, vm, &error);
		else if (!vm->ending.at)
			give_up(stopping, vm, NULL);
	}
	stopping->targets.count = 0;
	json_object_clear(stopping->listed);
}

bool stop_many(const struct stop_order *order)
{
	struct stopping stopping = { order, .listed = json_object(), .given_up = json_object(),
		                     .answered = json_object() };

	find_targets(&stopping);
	if (!order->force)
		sync_before_end(order->home, stopping.targets.items, stopping.targets.count);
	do {
		take_round(&stopping);
		stopping.is_late = true;
		find_targets(&stopping);
	} while (stopping.targets.count);
	if (stopping.holds_spared)
		client_change_state_of(order->home, order->spared->name, MESSAGE_RESUME,
		                       &(struct error){ 0 });
	free(stopping.targets.items);
	json_decref(stopping.answered);
	json_decref(stopping.listed);
	json_decref(stopping.given_up);
	return !stopping.has_failed;
}
