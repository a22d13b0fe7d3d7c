/* The "save" request, which a frozen copy of the VM serves. */
#include <assert.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"
#include "monitor/saved/contents.h"
#include "monitor/saved/frozen.h"
#include "monitor/saved/state.h"
#include "protocol/saved_file.h"

enum { FILE_PATIENCE_MS = 30000 };

static_assert(sizeof(struct page_run) == 8, "the working set is saved as it lies in memory");

struct writing {
	struct saved_file file;
	uint8_t *holes;
};

static int fail_to_write(struct error *error)
{
	return fail_errno(error, "cannot write the file");
}

static int put(void *context, enum section section, uint64_t at, const void *bytes, size_t size,
               struct error *error)
{
	struct writing *writing = context;

	if (!bytes)
		return 0;
	for (uint64_t chunk = at / HUGE_PAGE_SIZE;
	     section == SECTION_RAM && chunk * HUGE_PAGE_SIZE < at + size; chunk++)
		writing->holes[chunk] = false;
	if (write_sparse(writing->file.fd, bytes, size, writing->file.layout.at[section] + at) < 0)
		return fail_to_write(error);
	return 0;
}

/* A file in memory can have huge pages, as a template's has, and restores map those far faster. */
static void collapse_working_set(const struct monitor *monitor, const struct writing *writing)
{
	const struct ram_config room = { .size = ram_size(&monitor->vm.ram), .huge_pages = true };
	const struct working_set *set = &monitor->working_set;
	uint64_t next = 0;
	uint8_t *view;

	if (!set->count || !monitor->vm.ram.huge_pages ||
	    ram_map_anonymous(&room, &view, &(struct error){ 0 }) < 0 ||
	    mmap(view, room.size, PROT_READ, MAP_SHARED | MAP_FIXED, writing->file.fd,
	         (off_t)writing->file.layout.at[SECTION_RAM]) == MAP_FAILED)
		return;
	for (const struct page_run *run = set->runs; run < set->runs + set->count; run++) {
		uint64_t at = (uint8_t *)ram_at(&monitor->vm.ram, run->first * GUEST_PAGE, 0) -
		              monitor->vm.ram.regions[0].host;

		for (next = MAX(next, at / HUGE_PAGE_SIZE);
		     next * HUGE_PAGE_SIZE < at + run->count * GUEST_PAGE; next++)
			if (!writing->holes[next] && (next + 1) * HUGE_PAGE_SIZE <= room.size)
				madvise(view + next * HUGE_PAGE_SIZE, HUGE_PAGE_SIZE, ADVICE_COLLAPSE);
	}
	munmap(view, room.size);
}

static int write_sections(struct monitor *monitor, struct writing *writing,
                          const void *const small[SECTION_RAM], struct error *error)
{
	struct layout *layout = &writing->file.layout;

	if (!layout_place(layout))
		return fail(error, "the state of '%s' is too large for a saved file", monitor->member.name);
	if (ftruncate(writing->file.fd, (off_t)layout->at[SECTIONS]) < 0)
		return fail_to_write(error);
	if (contents_copy_all(monitor, put, writing, error) < 0)
		return -1;
	for (enum section section = 0; section < SECTION_RAM; section++)
		if (put(writing, section, 0, small[section], layout->size[section], error) < 0)
			return -1;
	if (saved_file_seal(&writing->file, error) < 0)
		return -1;
	collapse_working_set(monitor, writing);
	return 0;
}

static int write_file(struct monitor *monitor, int fd, struct error *error)
{
	struct writing writing = { .file = { .fd = fd, .label = "the file" } };
	uint64_t *sizes = writing.file.layout.size;
	struct archive plan = { 0 }, state = { 0 };
	int result = -1;

	state_save(monitor, &state);
	if (!state.failed)
		plan_save(monitor, &plan);
	contents_measure(monitor, &writing.file.layout);
	sizes[SECTION_PLAN] = plan.at;
	sizes[SECTION_STATE] = state.at;
	sizes[SECTION_WORKING_SET] = monitor->working_set.count * sizeof(*monitor->working_set.runs);
	sizes[SECTION_HOLES] = howmany(sizes[SECTION_RAM], HUGE_PAGE_SIZE);
	writing.holes = malloc(sizes[SECTION_HOLES]);
	if (state.failed || plan.failed) {
		*error = state.failed ? state.error : plan.error;
	} else if (!writing.holes) {
		fail_to_write(error);
	} else {
		memset(writing.holes, true, sizes[SECTION_HOLES]);
		result = write_sections(
			monitor, &writing,
			(const void *[]){ plan.bytes, state.bytes, monitor->working_set.runs, writing.holes },
			error);
	}
	free(writing.holes);
	free(plan.bytes);
	free(state.bytes);
	return result;
}

static int receive_file(int socket, struct error *error)
{
	struct fd_parcel parcel;
	struct stat file;
	char byte;

	if (PERSIST(poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, FILE_PATIENCE_MS)) <= 0 ||
	    fd_receive(socket, &byte, 1, &parcel, 0) != 1 || parcel.count != 1)
		return fail(error, "no file came to save to; send one byte with its descriptor");
	if (fstat(parcel.fds[0], &file) < 0)
		return fail_to_write(error);
	if (!S_ISREG(file.st_mode) || file.st_size ||
	    (fcntl(parcel.fds[0], F_GETFL) & (O_ACCMODE | O_APPEND)) != O_RDWR)
		return fail(error,
		            "a VM is saved to an empty regular file that is open for reading and writing");
	return parcel.fds[0];
}

/* The pages of a file in memory are charged to their writer, and the clone would be killed with its copy. */
static int check_room(const struct monitor *monitor, int fd, struct error *error)
{
	struct statfs mount;

	if (fstatfs(fd, &mount) < 0)
		return fail_to_write(error);
	if (mount.f_type == TMPFS_MAGIC || mount.f_type == RAMFS_MAGIC)
		return fail(
			error,
			"a file in memory would count against the --clone-memory of '%s'; save it to a disk, or save a template of it",
			monitor->member.name);
	return 0;
}

static noreturn void serve_in_copy(struct monitor *monitor, int socket, bool is_limited)
{
	struct error error;
	int fd = receive_file(socket, &error);
	bool failed = fd < 0 || (is_limited && check_room(monitor, fd, &error) < 0) ||
	              write_file(monitor, fd, &error) < 0;

	reply_json_now(socket, failed ? reply_describe_error(&error) : json_object());
	_exit(failed ? EXIT_FATAL : 0);
}

static pid_t *find_copy(struct saving *saving, pid_t pid)
{
	for (size_t i = 0; i < SAVES_MAX; i++)
		if (saving->copies[i] == pid)
			return &saving->copies[i];
	return NULL;
}

void saving_note_death(struct monitor *monitor, pid_t child)
{
	pid_t *place = find_copy(&monitor->process.saving, child);

	if (place)
		*place = 0;
}

int save_serve_request(struct monitor *monitor, struct connection *connection, json_t *request,
                       struct error *error)
{
	bool is_limited =
		monitor->member.limits.memory && monitor->member.serial && !monitor_is_template(monitor);
	int64_t pause_ns;
	pid_t copy, *place = find_copy(&monitor->process.saving, 0);
	int socket;

	if (json_object_size(request) != 1)
		return fail(error, "a save request takes no key but op");
	if (!place)
		return fail(error, "'%s' has %d saves under way already; wait for one to end",
		            monitor->member.name, SAVES_MAX);
	socket = connection_take_socket(monitor, connection);
	copy = frozen_copy_for(monitor, socket, &pause_ns, error);
	if (copy == 0)
		serve_in_copy(monitor, socket, is_limited);
	*place = MAX(copy, 0);
	reply_json_now(socket,
	               copy < 0 ? reply_describe_error(error)
	                        : json_pack("{sisI}", "pid", copy, "pause_us", (json_int_t)pause_ns / 1000));
	close(socket);
	return 0;
}
