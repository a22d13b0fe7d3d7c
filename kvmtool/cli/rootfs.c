#include "cli/rootfs.h"

int rootfs_prepare(struct run_settings *settings, struct error *error)
{
	(void)settings, (void)error;
	return 0;
}
