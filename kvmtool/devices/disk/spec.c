#include "devices/disk/spec.h"

#include <string.h>

int disk_spec_parse(char *spec, struct disk_options *options, struct error *error)
{
	bool read_only = false, cow = false;
	const char *path = strsep(&spec, ",");

	if (!strncmp(path, "scsi:", strlen("scsi:")))
		return fail(
			error,
			"there is no vhost-scsi, which cannot be forked; give -d an image or a block device");
	for (const char *option; (option = strsep(&spec, ","));) {
		if (!strcmp(option, "ro"))
			read_only = true;
		else if (!strcmp(option, "cow"))
			cow = true;
		else if (!strcmp(option, "direct"))
			options->direct = true;
		else
			return fail(
				error,
				"a disk has no option '%s'; use ro, cow or direct, after a path with no comma",
				option);
	}
	if (read_only && cow)
		return fail(
			error,
			"a disk is either ro or cow; with cow the guest can write, and the image stays as it is");
	options->mode = read_only ? STORE_READ_ONLY : cow ? STORE_COW : STORE_WRITE;
	return 0;
}
