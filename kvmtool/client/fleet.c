#include "client/fleet.h"

#include <errno.h>
#include <stdlib.h>

#include "base/diag.h"
#include "base/util.h"
#include "client/checks.h"
#include "client/control.h"

enum { RETRY_US = 2000 };

void *fleet_resize(void *items, size_t count, size_t size)
{
	items = reallocarray(items, MAX(count, 1), size);
	if (!items)
		die(EXIT_FATAL, "out of memory while listing the VMs; free some");
	return items;
}

static void add(struct fleet *fleet, const struct fleet_vm *vm)
{
	fleet->vms = fleet_resize(fleet->vms, fleet->count + 1, sizeof(*vm));
	fleet->vms[fleet->count++] = *vm;
}

struct live_scan {
	struct fleet *fleet;
	int patience_ms;
};

/* The record is optional, since the VM may be another kvmtool's. */
static void add_if_live(const char *name, void *context)
{
	const struct live_scan *scan = context;
	struct fleet_vm vm = { .state = "unresponsive" };
	struct record *record = &vm.record;
	struct client client;
	struct error error;
	int32_t pid, paused;
	int fd = record_open(scan->fleet->home, name, record, &error);

	if (fd < 0 || record->ending.at)
		*record = (struct record){ 0 };
	if (fd >= 0)
		close(fd);
	copy_text(record->name, name);
	if (client_open(&client, scan->fleet->home, name, scan->patience_ms, &error) == 0 &&
	    client_ask(&client, MESSAGE_PID, &pid, &error) == 0 &&
	    client_ask(&client, MESSAGE_STATE, &paused, &error) == 0) {
		record->pid = pid;
		vm.state = record->template.is_template ? "template"
		           : paused == STATE_PAUSED     ? "paused"
		                                        : "running";
	} else if (error.code != ETIMEDOUT) {
		vm.state = NULL;
	} else if (record->template.is_template && !record->template.freeze_ns) {
		vm.state = "template";
	}
	vm.has_lost_keeper = client.fd >= 0 && !check_keeper_lives(client.fd);
	if (record->family && check_process_is_of_family(client.fd, record->pid))
		vm.session = getsid(record->pid);
	client_close(&client);
	if (vm.state)
		add(scan->fleet, &vm);
}

int fleet_add_live(struct fleet *fleet, int patience_ms, struct error *error)
{
	return client_scan(fleet->home, add_if_live, &(struct live_scan){ fleet, patience_ms }, error);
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

/* One that was found live may have ended since, and is not added again. */
int fleet_add_ended(struct fleet *fleet, int patience_ms, struct error *error)
{
	const int64_t deadline = now_ns() + patience_ms * (NS_PER_SECOND / 1000);
	struct record_list records;
	json_t *live_pids;

	if (record_list_all(fleet->home, &records, error) < 0)
		return -1;
	live_pids = json_object();
	for (size_t i = 0; i < fleet->count; i++)
		json_object_set_new(live_pids, fleet->vms[i].record.name,
		                    json_integer(fleet->vms[i].record.pid));
	for (size_t i = 0; i < records.count; i++) {
		struct record *record = &records.items[i];

		if (json_integer_value(json_object_get(live_pids, record->name)) == record->pid)
			continue;
		if (record->is_ending)
			await_release(fleet->home, record, deadline);
		if (record->ending.at)
			add(fleet, &(struct fleet_vm){ *record, .state = "ended" });
	}
	json_decref(live_pids);
	free(records.items);
	return 0;
}

static int by_family_and_age(const void *a, const void *b)
{
	const struct record *left = &(*(struct fleet_vm *const *)a)->record,
			    *right = &(*(struct fleet_vm *const *)b)->record;

	return left->family != right->family ? COMPARE(left->family, right->family)
	                                     : COMPARE(left->serial, right->serial);
}

static int by_oldest_name(const void *a, const void *b)
{
	const struct fleet_family *left = a, *right = b;

	return strverscmp(left->vms[0]->record.name, right->vms[0]->record.name);
}

/* A VM without a record is a family by itself. */
void fleet_find_families(struct fleet *fleet)
{
	struct fleet_vm **sorted = fleet->by_family =
		fleet_resize(NULL, fleet->count, sizeof(struct fleet_vm *));
	struct fleet_family *family = NULL;

	fleet->families = fleet_resize(NULL, fleet->count, sizeof(*family));
	for (size_t i = 0; i < fleet->count; i++)
		sorted[i] = &fleet->vms[i];
	qsort(sorted, fleet->count, sizeof(struct fleet_vm *), by_family_and_age);
	for (size_t i = 0; i < fleet->count; i++) {
		const struct record *record = &sorted[i]->record;

		if (!family || !record->family || record->family != family->vms[0]->record.family) {
			family = &fleet->families[fleet->family_count++];
			*family = (struct fleet_family){ .vms = &sorted[i] };
		}
		family->count++;
		family->live_count += !record->ending.at;
	}
	qsort(fleet->families, fleet->family_count, sizeof(*family), by_oldest_name);
	for (family = fleet->families; family < fleet->families + fleet->family_count; family++)
		for (size_t i = 0; i < family->count; i++)
			family->vms[i]->family = family;
}

void fleet_free(struct fleet *fleet)
{
	free(fleet->vms);
	free(fleet->families);
	free(fleet->by_family);
}
