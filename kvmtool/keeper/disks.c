#include "keeper/disks.h"

#include "storage/store.h"

int disks_begin(const struct host_needs *devices, struct error *error)
{
	for (size_t i = 0; i < devices->disk_count; i++)
		if (store_begin(devices->disks[i], error) < 0)
			return -1;
	return 0;
}

void disks_keep(const struct host_needs *devices, struct fd_list *keep)
{
	for (size_t i = 0; i < devices->disk_count; i++) {
		store_keep(devices->disks[i]);
		store_list_descriptors(devices->disks[i], keep);
	}
}

bool disks_settle(const struct host_needs *devices, struct error *error)
{
	bool settled = true;

	for (size_t i = 0; i < devices->disk_count; i++)
		settled &= store_settle(devices->disks[i], error) != 0;
	return settled;
}
