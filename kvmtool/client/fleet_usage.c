#include "client/fleet_usage.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/util.h"
#include "client/process.h"

/* What is added up for a family, over its processes. */
struct tally {
	pid_t session; /* or 0 */
	struct process_memory memory;
	int64_t page_tables_kib, cpu_ms;
};

struct held_layer {
	dev_t device;
	ino_t inode;
	int64_t kib;
	struct fleet_vm *holder;
};

struct held_layers {
	struct held_layer *items;
	size_t count;
	struct fleet_vm *holder; /* the one that is being scanned */
};

static void note_layer(const struct stat *file, void *context)
{
	struct held_layers *layers = context;

	layers->items = fleet_resize(layers->items, layers->count + 1, sizeof(*layers->items));
	layers->items[layers->count++] =
		(struct held_layer){ file->st_dev, file->st_ino, file->st_blocks * S_BLKSIZE / 1024,
		                     layers->holder };
}

static int compare_files(const struct held_layer *left, const struct held_layer *right)
{
	return COMPARE(left->device, right->device) ?: COMPARE(left->inode, right->inode);
}

static int by_file_and_holder(const void *a, const void *b)
{
	const struct held_layer *left = a, *right = b;

	return compare_files(left, right) ?: COMPARE(left->holder, right->holder);
}

/* These are all the descriptors of one layer, of which a VM may have two. */
static void charge_layer(struct fleet_family *family, const struct held_layer *first,
                         const struct held_layer *end)
{
	const bool is_shared = first->holder != end[-1].holder;

	family->usage.disk_kib += first->kib;
	for (const struct held_layer *one = first; one < end; one++) {
		struct vm_usage *usage = &one->holder->usage;

		if (one == first || one->holder != one[-1].holder)
			*(is_shared ? &usage->shared_disk_kib : &usage->private_disk_kib) += first->kib;
	}
}

static void measure_disks(struct fleet_family *family)
{
	struct held_layers layers = { 0 };

	for (size_t i = 0; i < family->count; i++) {
		layers.holder = family->vms[i];
		if (layers.holder->usage.is_known)
			process_scan_layers(layers.holder->record.pid, note_layer, &layers);
	}
	if (layers.count)
		qsort(layers.items, layers.count, sizeof(*layers.items), by_file_and_holder);
	for (size_t first = 0, end = 0; first < layers.count; first = end) {
		while (end < layers.count && !compare_files(&layers.items[first], &layers.items[end]))
			end++;
		charge_layer(family, &layers.items[first], &layers.items[end]);
	}
	free(layers.items);
}

/* Fails if the source's name has since gone to another VM. */
static bool step_to_source(int home, struct record *record)
{
	const struct record clone = *record;
	const int fd = record_open(home, clone.source, record, &(struct error){ 0 });

	if (fd < 0)
		return false;
	close(fd);
	return record->family == clone.family && record->serial < clone.serial;
}

/*
 * A template's RAM is a file, which takes memory whether or not its pages are mapped. It lasts as long as the
 * template or any VM that comes from it.
 */
static int64_t measure_templates(int home, const struct fleet_family *family)
{
	json_t *seen = json_object();
	int64_t kib = 0;

	for (size_t i = 0; i < family->count; i++) {
		struct record record = family->vms[i]->record;

		while (family->vms[i]->usage.is_known && !json_object_get(seen, record.name)) {
			json_object_set_new(seen, record.name, json_true());
			kib += (int64_t)(record.template.memory / KIB);
			if (record.template.is_template || !step_to_source(home, &record))
				break;
		}
	}
	json_decref(seen);
	return kib;
}

static void add_process(struct tally *tally, pid_t pid, const struct process_memory *memory)
{
	tally->memory.proportional_kib += memory->proportional_kib;
	tally->memory.proportional_shmem_kib += memory->proportional_shmem_kib;
	tally->memory.shared_hugetlb_kib = MAX(tally->memory.shared_hugetlb_kib, memory->shared_hugetlb_kib);
	tally->page_tables_kib += process_page_tables_kib(pid);
	tally->cpu_ms += process_cpu_ms(pid, true);
}

static void measure_vm(struct fleet_vm *vm, struct tally *tally)
{
	struct process_memory memory;

	if (vm->record.ending.at || !process_read_memory(vm->record.pid, &memory))
		return;
	vm->usage = (struct vm_usage){ .is_known = true,
		                       .cpu_ms = process_cpu_ms(vm->record.pid, false),
		                       .private_kib = memory.private_kib,
		                       .shared_kib = memory.shared_kib +
		                                     (int64_t)(vm->record.template.memory / KIB) };
	add_process(tally, vm->record.pid, &memory);
	tally->session = MAX(tally->session, vm->session);
}

struct helper_scan {
	const struct fleet *fleet;
	struct tally *tallies; /* one for each family */
};

static bool has_vm(const struct fleet_family *family, pid_t pid)
{
	for (size_t i = 0; i < family->count; i++)
		if (family->vms[i]->record.pid == pid && family->vms[i]->usage.is_known)
			return true;
	return false;
}

/* A family's keeper, NATs, pools and frozen copies are all in its session. */
static void add_if_helper(pid_t pid, void *context)
{
	const struct helper_scan *scan = context;
	const pid_t session = getsid(pid);

	for (size_t i = 0; session > 0 && i < scan->fleet->family_count; i++) {
		struct process_memory memory = { 0 };

		if (scan->tallies[i].session != session || has_vm(&scan->fleet->families[i], pid))
			continue;
		process_read_memory(pid, &memory);
		add_process(&scan->tallies[i], pid, &memory);
	}
}

void fleet_measure(struct fleet *fleet)
{
	struct tally *tallies = fleet_resize(NULL, fleet->family_count, sizeof(*tallies));
	bool has_any = false;

	for (size_t i = 0; i < fleet->family_count; i++) {
		tallies[i] = (struct tally){ 0 };
		for (size_t j = 0; j < fleet->families[i].count; j++)
			measure_vm(fleet->families[i].vms[j], &tallies[i]);
		has_any |= tallies[i].session > 0;
	}
	if (has_any)
		process_scan(add_if_helper, &(struct helper_scan){ fleet, tallies });
	for (size_t i = 0; i < fleet->family_count; i++) {
		struct fleet_family *family = &fleet->families[i];
		const struct process_memory *memory = &tallies[i].memory;
		const int64_t unmapped_kib =
			measure_templates(fleet->home, family) - memory->proportional_shmem_kib;

		family->usage.cpu_ms = tallies[i].cpu_ms;
		family->usage.memory_kib = memory->proportional_kib + memory->shared_hugetlb_kib +
		                           tallies[i].page_tables_kib + MAX(unmapped_kib, 0);
		measure_disks(family);
	}
	free(tallies);
}
