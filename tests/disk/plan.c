/*
 * Saves and loads the plans of disks, with no VM.
 *
 *   plan save SPEC...   writes them to stdout
 *   plan load SPEC...   reads them from stdin, with these grants, and prints how many bytes of disks it read
 *
 * A refusal goes to stderr, with status 1.
 */
#include <assert.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "devices/disk/block.h"
#include "devices/disk/disk.h"

static struct virtio_bus bus;
static struct device_options options;

static long bytes_read(void)
{
	FILE *file = fopen("/proc/self/io", "r");
	char line[64];

	assert(file && fgets(line, sizeof(line), file) && fclose(file) == 0);
	return strtol(line + strlen("rchar:"), NULL, 10);
}

static void save(const struct texts *specs, struct archive *archive)
{
	assert(disks_create(&bus, specs->items, specs->count, false, &archive->error) == 0);
	for (size_t i = 0; i < bus.count; i++)
		block_type.save_plan(bus.devices[i], archive);
	fwrite(archive->bytes, 1, archive->at, stdout);
}

static void load(struct archive *archive)
{
	static uint8_t bytes[1 << 16];
	const struct grants grants = { .options = &options, .disk_file = open("/dev/zero", O_RDONLY) };
	long before;

	*archive = (struct archive){ .loading = true,
		                     .bytes = bytes,
		                     .size = fread(bytes, 1, sizeof(bytes), stdin) };
	before = bytes_read();
	while (!archive->failed && archive->at < archive->size)
		block_type.load_plan(&bus, &grants, archive);
	printf("%ld\n", bytes_read() - before);
}

int main(int argc, char **argv)
{
	struct texts *specs = &device_option(&options, "disk")->texts;
	static struct archive archive;

	assert(argc >= 2);
	for (int i = 2; i < argc; i++)
		specs->items[specs->count++] = argv[i];
	if (!strcmp(argv[1], "save"))
		save(specs, &archive);
	else
		load(&archive);
	if (archive.failed)
		errx(1, "%s", archive.error.text);
	return 0;
}
