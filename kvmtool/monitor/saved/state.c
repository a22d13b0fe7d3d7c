#include "monitor/saved/state.h"

#include "base/diag.h"
#include "base/util.h"
#include "core/x86/saved.h"
#include "devices/saved.h"
#include "monitor/monitor.h"

/* As --mem has them. */
#define RAM_UNIT (4 * KIB)
#define RAM_LEAST (2 * MIB)
#define RAM_MOST (1000 * GIB)

/* A message may quote the file, or a guest. */
static void finish(struct archive *archive)
{
	if (archive->failed)
		text_make_printable(archive->error.text);
}

static void archive_plan(struct plan *plan, struct archive *archive)
{
	archive_field(archive, plan->ram_size);
	archive_expect(archive,
	               plan->ram_size >= RAM_LEAST && plan->ram_size <= RAM_MOST &&
	                       plan->ram_size % RAM_UNIT == 0,
	               "size of RAM");
	archive_bool(archive, &plan->huge_pages);
	archive_field(archive, plan->cpus);
	archive_expect(archive, plan->cpus && plan->cpus <= VCPU_MAX, "number of vCPUs");
	machine_archive_model(&plan->machine, plan->ram_size, archive);
}

void plan_save(struct vm *vm, struct archive *archive)
{
	struct plan plan = { ram_size(&vm->ram), vm->ram.huge_pages, vm->vcpu_count, vm->machine };

	archive_plan(&plan, archive);
	devices_save_plan(&vm->virtio, archive);
	finish(archive);
}

void plan_load(struct plan *plan, struct virtio_bus *bus, const struct grants *grants,
               struct archive *archive)
{
	*plan = (struct plan){ 0 };
	archive_plan(plan, archive);
	devices_load_plan(bus, grants, archive);
	finish(archive);
}

int plan_adopt(struct vm *vm, const struct plan *plan, struct error *error)
{
	if (machine_adopt(vm, &plan->machine, error) == 0)
		return 0;
	text_make_printable(error->text);
	return -1;
}

static void archive_state(struct vm *vm, struct archive *archive)
{
	machine_archive(vm, archive);
	devices_archive(&vm->devices, &vm->virtio, archive);
	finish(archive);
}

void state_save(struct vm *vm, struct archive *archive)
{
	archive_state(vm, archive);
}

void state_load(struct vm *vm, struct archive *archive)
{
	archive_state(vm, archive);
}
