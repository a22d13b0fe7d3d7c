/*
 * Saved files and migrations. An input is a byte that picks the way, 16 bits that choose the devices, a piece
 * of steps, a piece of edits, and more steps. The first steps bring a VM into some state. That is saved,
 * edited, given right checksums and restored, and the restored VM takes the other steps.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/util.h"
#include "devices/disk/contents.h"
#include "monitor/monitor.h"
#include "monitor/saved/restoring.h"
#include "parts.h"
#include "stage.h"
#include "wrap.h"

enum { STREAM = 1, SPOOLED = 2, TEMPLATE = 4, ANSWERED = 8, PAUSED = 16, DISK_BY_FLAG = 32, NO_CARDS = 64 };
enum { RINGS_AND_CHAINS = 0xa0000, WHOLE_START = 128 };

/* Larger ones are only opened, since to freeze or save one takes as long as its RAM is large. */
#define RAM_TO_RUN (16 * MIB)

static struct saving_input {
	uint8_t way;
	uint16_t devices;
	struct feed before, edits, after;

	bool is_saved;
	struct archive parts[PARTS];
	struct layout layout;
	const char *ram;
} run;

/* A plan may name any file as a read-only disk. */
WRAP(int, stat, const char *path, struct stat *file)
{
	const char *home = getenv("HOME") ?: "/nowhere";

	errno = ENOENT;
	if (fuzz_is_running() &&
	    (strstr(path, "..") || (*path == '/' && strncmp(path, home, strlen(home)) != 0)))
		return -1;
	return real_stat(path, file);
}

static void save(struct monitor *monitor)
{
	struct error error;

	if (!monitor_is_template(monitor))
		require(virtio_quiesce_all(&monitor->machine, &error) == 0 &&
		        vm_save(&monitor->vm, &error) == 0);
	parts_note_fields(PART_STATE);
	state_save(monitor, &run.parts[PART_STATE]);
	parts_note_fields(PART_PLAN);
	plan_save(monitor, &run.parts[PART_PLAN]);
	parts_note_fields(PARTS);
	archive_bool(&run.parts[PART_HOLES], &(bool){ false });
	run.layout.size[SECTION_RAM] = ram_size(&monitor->vm.ram);
	disks_writable_sizes(&monitor->machine.virtio, &run.layout.size[SECTION_DISK]);
	run.ram = (const char *)monitor->vm.ram.regions[0].host;
	run.is_saved = !run.parts[PART_STATE].failed && !run.parts[PART_PLAN].failed;
}

static void run_source(void *unused)
{
	struct boot_config config;

	(void)unused;
	stage_prepare(&config);
	stage_add_devices(&config.virtio, run.devices);
	stage_run(&config, (struct script){ run.before, STEPS, save });
}

static void edit_in_file(int fd, enum part_name part, off_t at, size_t size)
{
	struct archive bytes = { .bytes = malloc(size), .size = size, .at = size };

	require(pread(fd, bytes.bytes, size, at) == (ssize_t)size);
	parts_edit(part, &bytes, run.edits);
	require(pwrite(fd, bytes.bytes, MIN(size, bytes.at), at) >= 0);
	if (part == PART_WHOLE)
		require(ftruncate(fd, lseek(fd, 0, SEEK_END) * bytes.at / size) == 0);
}

static void write_file(int fd)
{
	struct saved_file file = { .fd = fd, .label = "file", .layout = run.layout };
	const uint64_t *at = file.layout.at;
	struct error error;

	for (size_t i = 0; i < SECTION_RAM; i++)
		file.layout.size[i] = run.parts[i].at;
	require(layout_place(&file.layout) && ftruncate(fd, (off_t)at[SECTIONS]) == 0);
	for (size_t i = 0; i < SECTION_RAM; i++)
		require(write_sparse(fd, run.parts[i].bytes, run.parts[i].at, at[i]) == 0);
	require(write_sparse(fd, run.ram, RINGS_AND_CHAINS, at[SECTION_RAM]) == 0);
	require(saved_file_seal(&file, &error) == 0);

	edit_in_file(fd, PART_HEADER, offsetof(struct file_header, sizes), 2 * sizeof(file.header.sizes));
	require(pread(fd, &file.header, sizeof(file.header), 0) > 0);
	file.header.checksum = XXH3_64bits(&file.header, offsetof(struct file_header, checksum));
	require(pwrite(fd, &file.header, sizeof(file.header), 0) > 0);
}

static void write_frame(int fd, uint64_t *checksum, uint32_t type, const struct archive *payload)
{
	struct frame_header header = { type, payload->at, 0 };

	header.checksum = *checksum = frame_checksum(*checksum, type, payload->bytes, payload->at);
	require(write(fd, &header, sizeof(header)) > 0 && write(fd, payload->bytes, payload->at) >= 0);
}

static void write_stream(int fd)
{
	const struct preamble preamble =
		preamble_make(run.way & ANSWERED ? FORMAT_ANSWERED_STREAM : FORMAT_STREAM);
	struct archive first = { 0 }, ram = { 0 }, state = { 0 }, empty = { 0 };
	uint64_t checksum = preamble.kind;

	archive_text(&first, (char[]){ "vm-1" }, NAME_SIZE);
	archive_bytes(&first, &run.layout.size[SECTION_RAM], (SECTIONS - SECTION_RAM) * sizeof(uint64_t));
	parts_edit(PART_HEADER, &first, run.edits);
	archive_bytes(&first, run.parts[PART_PLAN].bytes, run.parts[PART_PLAN].at);
	for (uint64_t at = 0; at < RINGS_AND_CHAINS; at += GUEST_PAGE) {
		if (is_zero(run.ram + at, GUEST_PAGE))
			continue;
		archive_bytes(&ram, &(struct extent){ SECTION_RAM, false, at, GUEST_PAGE },
		              sizeof(struct extent));
		archive_bytes(&ram, (void *)(run.ram + at), GUEST_PAGE);
	}
	archive_bool(&state, &(bool){ run.way & PAUSED });
	archive_bytes(&state, run.parts[PART_STATE].bytes, run.parts[PART_STATE].at);

	require(write(fd, &preamble, sizeof(preamble)) > 0);
	write_frame(fd, &checksum, FRAME_PLAN, &first);
	write_frame(fd, &checksum, FRAME_CONTENTS, &ram);
	write_frame(fd, &checksum, FRAME_MARK, &empty);
	write_frame(fd, &checksum, FRAME_CONTENTS, &run.parts[PART_EXTENTS]);
	for (size_t i = 0; i < run.parts[PART_HOLES].at; i++)
		if (run.parts[PART_HOLES].bytes[i])
			write_frame(fd, &checksum, run.parts[PART_HOLES].bytes[i], &empty);
	write_frame(fd, &checksum, FRAME_STATE, &state);
	write_frame(fd, &checksum, FRAME_MARK, &empty);
	write_frame(fd, &checksum, FRAME_GO, &empty);
}

/* What does not begin at the start of a file is copied, as from a pipe. */
static int assemble(void)
{
	const struct feed one_byte = { (const void *)"", 1 };
	int fd = fuzz_file((struct feed){ one_byte.bytes, 0 }), shifted;

	for (enum part_name part = 0; part < PART_HEADER; part++)
		parts_edit(part, &run.parts[part], run.edits);
	(run.way & STREAM ? write_stream : write_file)(fd);
	edit_in_file(fd, PART_WHOLE, 0, WHOLE_START);
	lseek(fd, 0, SEEK_SET);
	if (!(run.way & SPOOLED))
		return fd;
	shifted = fuzz_file(one_byte);
	require(lseek(shifted, 1, SEEK_SET) == 1 && sendfile(shifted, fd, NULL, INT32_MAX) >= 0);
	lseek(shifted, 1, SEEK_SET);
	return shifted;
}

static void grant(struct device_options *options, const char *flag, const char *value, bool wanted)
{
	struct texts *values = &device_option(options, flag)->texts;

	if (wanted)
		values->items[values->count++] = value;
}

static void restore(void *unused)
{
	struct device_options options = { 0 };
	struct grants grants = { .options = &options };
	struct restoring restoring = { .as_template = (run.way & (TEMPLATE | STREAM)) == TEMPLATE };
	const struct input input = { assemble(), "input", -1 };
	struct boot_config config;
	struct error error = { 0 };

	(void)unused;
	grant(&options, "disk", "disk,ro", run.way & DISK_BY_FLAG && run.devices & READ_ONLY);
	grant(&options, "9p", "share", run.devices & SHARE);
	grant(&options, "network", "mode=user", run.devices & NAT && !(run.way & NO_CARDS));
	grant(&options, "network", "mode=tap", run.devices & TAP && !(run.way & NO_CARDS));
	stage_prepare(&config);
	if (restoring_open(&restoring, &input, -1, &grants, &config.virtio, &error) < 0) {
		require(*error.text);
		_exit(EXIT_FATAL);
	}
	if (restoring.plan.ram_size > RAM_TO_RUN)
		return;
	config.restoring = &restoring;
	config.cpus = restoring.plan.cpus;
	fuzz_set_next_fork(restoring.as_template ? 0 : -1);
	stage_run(&config, (struct script){ run.after, STEPS, NULL });
}

void fuzz_one(struct feed *input)
{
	run = (struct saving_input){ .way = input8(input) };
	run.devices = input16(input);
	run.before = input_piece(input);
	run.edits = input_piece(input);
	run.after = *input;
	fuzz_catch_exit(run_source, NULL);
	if (!run.is_saved)
		return;
	fuzz_catch_exit(restore, NULL);
	/* Whatever state a guest can bring about must load again. */
	require(run.edits.size || (run.way & NO_CARDS && run.devices & (TAP | FORWARDS)) ||
	        stage_has_started());
}
