/*
 * Ends a forked VM that has not flushed its one write, and prints its status and reason.
 *
 *   ending IMAGE LIMIT
 *
 * By then the host refuses to write any file beyond LIMIT bytes.
 */
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "devices/disk/block.h"
#include "devices/disk/disk.h"
#include "keeper/disks.h"
#include "monitor/monitor.h"

int main(int argc, char **argv)
{
	static struct monitor monitor;
	struct virtio_bus *bus = &monitor.machine.virtio;
	struct host_needs needs;
	static char bytes[SECTOR] = "last";
	struct error error;
	struct store *store;
	rlim_t limit;

	assert(argc == 3 && disks_create(bus, (const char *const *)argv + 1, 1, false, &error) == 0);
	needs = virtio_list_needs(bus);
	assert(disks_begin(&needs, &error) == 0);
	store = needs.disks[0];
	store_freeze(store);
	assert(store_write(store, (struct slice){ &(struct iovec){ bytes, SECTOR }, 0, SECTOR }, 0) == 0);
	limit = strtoul(argv[2], NULL, 10);
	signal(SIGXFSZ, SIG_IGN);
	assert(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ limit, limit }) == 0);
	monitor_finish_devices(&monitor);
	printf("%d %s\n", monitor.process.ending.status, monitor.process.ending.reason);
	return 0;
}
