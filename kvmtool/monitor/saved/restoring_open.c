#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/util.h"
#include "core/ram.h"
#include "devices/disk/contents.h"
#include "family/verified.h"
#include "monitor/saved/restoring.h"

static int make_scratch_file(struct saved_file *file, struct error *error)
{
	const char *folder = getenv("TMPDIR");
	char path[PATH_MAX];

	if (!folder || !*folder)
		folder = "/var/tmp";
	file->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (file->fd >= 0)
		return 0;
	snprintf(path, sizeof(path), "%s/lkvm-restore-XXXXXX", folder);
	file->fd = mkostemp(path, O_CLOEXEC);
	if (file->fd < 0)
		return fail_errno(error, "set TMPDIR to a folder that can hold %s: %s", file->label, folder);
	unlink(path);
	return 0;
}

static int fail_impossible(const struct restoring *restoring, const char *what, struct error *error)
{
	return fail(error, "%s is damaged: it has an impossible %s", restoring->file.label, what);
}

int restoring_check_archive(const struct restoring *restoring, struct archive *archive, struct error *error)
{
	if (archive_expect(archive, archive->at == archive->size, "length"))
		return 0;
	return fail(error, "cannot restore %s: %s", restoring->file.label, archive->error.text);
}

static int load_plan(struct restoring *restoring, struct archive *archive, struct grants *grants,
                     struct virtio_bus *bus, struct error *error)
{
	const struct layout *layout = &restoring->file.layout;
	uint64_t disk_sizes[DISKS_MAX];

	archive->version = restoring->file.header.preamble.version;
	grants->disk_file = restoring->file.fd;
	memcpy(grants->disk_at, &layout->at[SECTION_DISK], sizeof(grants->disk_at));
	plan_load(&restoring->plan, bus, grants, archive);
	if (restoring_check_archive(restoring, archive, error) < 0)
		return -1;
	disks_writable_sizes(bus, disk_sizes);
	if (restoring->plan.ram_size != layout->size[SECTION_RAM] ||
	    memcmp(disk_sizes, &layout->size[SECTION_DISK], sizeof(disk_sizes)) != 0)
		return fail_impossible(restoring, "size of RAM or of a disk", error);
	return 0;
}

static int load_archive(const struct saved_file *file, enum section section, struct archive *archive,
                        struct error *error)
{
	*archive = (struct archive){ .loading = true,
		                     .bytes = saved_file_load(file, section, error),
		                     .size = file->layout.size[section] };
	return archive->bytes ? 0 : -1;
}

static int load_page_hints(struct restoring *restoring, struct error *error)
{
	const struct saved_file *file = &restoring->file;
	const uint64_t *sizes = file->layout.size;
	struct working_set *set = &restoring->working_set;

	set->count = sizes[SECTION_WORKING_SET] / sizeof(*set->runs);
	if (set->count > WORKING_SET_MAX_RUNS || sizes[SECTION_WORKING_SET] % sizeof(*set->runs))
		return fail_impossible(restoring, "working set", error);
	if (sizes[SECTION_HOLES] != howmany(sizes[SECTION_RAM], HUGE_PAGE_SIZE))
		return fail_impossible(restoring, "map of holes", error);
	if (!(set->runs = saved_file_load(file, SECTION_WORKING_SET, error)) ||
	    !(restoring->holes = saved_file_load(file, SECTION_HOLES, error)))
		return -1;
	for (size_t i = 0; i < sizes[SECTION_HOLES]; i++)
		if (((const uint8_t *)restoring->holes)[i] > 1)
			return fail_impossible(restoring, "map of holes", error);
	if (working_set_written_pages(set) > WORKING_SET_MAX_WRITTEN_PAGES)
		return fail_impossible(restoring, "working set", error);
	return 0;
}

/* Only a regular file that was read from its start can be mapped. */
static int take_file(struct restoring *restoring, const struct input *input, int home, struct error *error)
{
	struct saved_file *file = &restoring->file;
	struct stat status;
	int writer;

	if (saved_file_read_header(file, input, error) < 0)
		return -1;
	if (fstat(input->fd, &status) == 0 && S_ISREG(status.st_mode) &&
	    lseek(input->fd, 0, SEEK_CUR) == sizeof(file->header)) {
		file->fd = input->fd;
		return verified_check(home, file, restoring->verify_afresh, error);
	}
	if (make_scratch_file(file, error) < 0 || saved_file_spool(file, input, error) < 0)
		return -1;
	/* Every VM of the family keeps this file open, and none may change the others' RAM. */
	writer = file->fd;
	file->fd = io_reopen_for_reading(writer);
	if (file->fd < 0)
		return fail_errno(error, "cannot open the copy of %s in TMPDIR", file->label);
	close(writer);
	return saved_file_verify(file, SECTIONS, error);
}

static int open_file(struct restoring *restoring, struct grants *grants, struct virtio_bus *bus,
                     struct error *error)
{
	struct archive plan;
	int result;

	if (load_page_hints(restoring, error) < 0 ||
	    load_archive(&restoring->file, SECTION_STATE, &restoring->state, error) < 0 ||
	    load_archive(&restoring->file, SECTION_PLAN, &plan, error) < 0)
		return -1;
	result = load_plan(restoring, &plan, grants, bus, error);
	free(plan.bytes);
	return result;
}

static int open_stream(struct restoring *restoring, struct grants *grants, struct virtio_bus *bus,
                       struct error *error)
{
	struct saved_file *file = &restoring->file;
	struct incoming *stream = &restoring->stream;
	enum format_kind kind = file->header.preamble.kind;
	struct archive plan = { .loading = true };

	if (kind == FORMAT_ANSWERED_STREAM &&
	    (stream->answers = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) < 0)
		return fail_errno(error, "cannot answer the migration");
	if (incoming_begin(stream, kind, error) < 0)
		return -1;
	plan.bytes = stream->payload;
	plan.size = stream->frame.size;
	archive_text(&plan, restoring->name, sizeof(restoring->name));
	for (enum section section = SECTION_RAM; section < SECTIONS; section++)
		archive_field(&plan, file->layout.size[section]);
	if (plan.failed || name_check(restoring->name, error) < 0 || !layout_place(&file->layout))
		return fail_impossible(restoring, "name or size", error);
	if (file->layout.at[SECTIONS] > file->layout.at[SECTION_DISK]) {
		if (make_scratch_file(file, error) < 0)
			return -1;
		if (ftruncate(file->fd, (off_t)file->layout.at[SECTIONS]) < 0)
			return fail_errno(error, "cannot keep the VM's disks in TMPDIR");
	}
	return load_plan(restoring, &plan, grants, bus, error);
}

int restoring_open(struct restoring *restoring, const struct input *input, int home, struct grants *grants,
                   struct virtio_bus *bus, struct error *error)
{
	struct preamble *preamble = &restoring->file.header.preamble;

	restoring->file.fd = restoring->stream.input.fd = restoring->stream.answers = -1;
	restoring->file.label = input->label;
	if (preamble_read(input, preamble, error) < 0)
		return -1;
	restoring->is_stream = preamble->kind != FORMAT_FILE;
	if (!restoring->is_stream)
		return take_file(restoring, input, home, error) < 0
		               ? -1
		               : open_file(restoring, grants, bus, error);
	if (restoring->as_template)
		return fail(error, "%s is a migration, and --template takes a saved file; leave it out",
		            input->label);
	restoring->stream.input = *input;
	return open_stream(restoring, grants, bus, error);
}
