#include "monitor/saved/state.h"

#include <errno.h>

#include "base/diag.h"
#include "base/util.h"
#include "devices/registry.h"
#include "monitor/monitor.h"
#include "platform/platform.h"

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
	struct ram_config ram = { .hole_start = platform_board.ram_hole_start,
		                  .hole_end = platform_board.ram_hole_end };

	archive_field(archive, plan->ram_size);
	ram.size = plan->ram_size;
	archive_expect(archive,
	               plan->ram_size >= RAM_LEAST && plan->ram_size <= RAM_MOST &&
	                       plan->ram_size % RAM_UNIT == 0,
	               "size of RAM");
	archive_bool(archive, &plan->huge_pages);
	archive_field(archive, plan->cpus);
	archive_expect(archive, plan->cpus && plan->cpus <= VCPU_MAX, "number of vCPUs");
	arch_archive_model(&plan->arch, ram_config_end(&ram), archive);
}

void plan_save(struct monitor *monitor, struct archive *archive)
{
	struct plan plan = { ram_size(&monitor->vm.ram), monitor->vm.ram.huge_pages, monitor->vm.vcpu_count,
		             monitor->vm.arch };

	archive_plan(&plan, archive);
	devices_save_plan(&monitor->machine.virtio, archive);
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

int plan_adopt(struct monitor *monitor, const struct plan *plan, struct error *error)
{
	if (arch_adopt_model(&monitor->vm, &plan->arch, error) == 0)
		return 0;
	text_make_printable(error->text);
	return -1;
}

static void archive_state(struct monitor *monitor, struct archive *archive)
{
	arch_archive_state(&monitor->vm, archive);
	machine_archive(&monitor->machine, archive);
	finish(archive);
}

/* A fork that the guest has asked for is this host's to make, so the saved guest hears that it failed. */
void state_save(struct monitor *monitor, struct archive *archive)
{
	for (unsigned int i = 0; i < monitor->vm.vcpu_count; i++)
		if (monitor->fork_requests[i].count && !monitor->fork_requests[i].classic)
			arch_set_saved_answer(&monitor->vm.vcpus[i].cpu, -EIO);
	archive_state(monitor, archive);
}

void state_load(struct monitor *monitor, struct archive *archive)
{
	archive_state(monitor, archive);
}
