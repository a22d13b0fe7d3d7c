#include "cli/named_image.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/installed.h"

/* The builder's store.py puts them there. */
static bool find_kept(const char *name, const char *format, char path[PATH_MAX])
{
	const char *data = getenv("XDG_DATA_HOME");
	const bool has_data = data && *data == '/';
	const char *top = has_data ? data : getenv("HOME");

	return top &&
	       snprintf(path, PATH_MAX, "%s%s/hyperfork/images/%s.%s", top, has_data ? "" : "/.local/share",
	                name, format) < PATH_MAX &&
	       access(path, F_OK) == 0;
}

static void add_root_disk(struct texts *disks, char path[NAMED_IMAGE_SIZE])
{
	if (strchr(path, ','))
		die(EXIT_FATAL, "a disk's path cannot hold a comma, unlike %s; set XDG_DATA_HOME", path);
	if (disks->count == TEXTS_MAX)
		die(EXIT_USAGE, "a VM can have %d disks; leave some out", DISKS_MAX);
	memcpy(path + strlen(path), ",cow", sizeof(",cow"));
	memmove(disks->items + 1, disks->items, disks->count++ * sizeof(*disks->items));
	disks->items[0] = path;
}

void named_image_resolve(struct run_settings *settings, char path[NAMED_IMAGE_SIZE])
{
	const char **given = &settings->boot.image.initrd_path;
	char shipped[NAME_MAX];
	struct error error;
	struct stat file;

	if (!*given || strchr(*given, '/') || (stat(*given, &file) == 0 && !S_ISDIR(file.st_mode)))
		return;
	snprintf(shipped, sizeof(shipped), "guest/%s.cpio", *given);
	if (find_kept(*given, "ext4", path)) {
		add_root_disk(&device_option(&settings->devices, "disk")->texts, path);
		*given = NULL;
	} else if (find_kept(*given, "cpio", path) || installed_path(shipped, path, &error) == 0) {
		*given = path;
	}
}
