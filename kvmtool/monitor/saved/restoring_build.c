#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "monitor/monitor.h"
#include "monitor/ram_file.h"
#include "monitor/saved/restoring.h"

int restoring_map_file(struct monitor *monitor, struct restoring *restoring, struct error *error)
{
	const struct saved_file *file = &restoring->file;
	const struct working_set *set = &restoring->working_set;
	uint64_t size = file->layout.size[SECTION_RAM];
	uint8_t *host = monitor->vm.ram.regions[0].host;

	if (mmap(host, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file->fd,
	         (off_t)file->layout.at[SECTION_RAM]) == MAP_FAILED)
		return fail_errno(error, "cannot map the RAM in %s", file->label);
	madvise(host, size, MADV_DONTDUMP);
	for (const struct page_run *run = set->runs; run < set->runs + set->count; run++)
		if (run->written > 1 ||
		    !ram_at(&monitor->vm.ram, run->first * GUEST_PAGE, run->count * GUEST_PAGE))
			return fail(error, "%s is damaged: it has an impossible working set", file->label);
	if (ram_file_adopt(&monitor->vm.ram, file->fd, file->layout.at[SECTION_RAM], error) < 0)
		return -1;
	monitor->vm.ram.holes = restoring->holes;
	if (monitor->uses_working_sets)
		monitor->working_set = *set;
	return 0;
}

static int load_state(struct monitor *monitor, const struct restoring *restoring, struct archive *state,
                      struct error *error)
{
	state->version = restoring->file.header.preamble.version;
	state_load(monitor, state);
	return restoring_check_archive(restoring, state, error) < 0 ? -1 : vm_load(&monitor->vm, error);
}

int restoring_load(struct monitor *monitor, struct restoring *restoring, struct error *error)
{
	return load_state(monitor, restoring, &restoring->state, error);
}

/* The event loop, which would take a signal, is not turning yet. */
static int receive_until_terminated(struct incoming *stream, const struct incoming_target *target,
                                    struct error *error)
{
	sigset_t signals;
	int result;

	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGQUIT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	result = incoming_receive(stream, target, error);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	return result;
}

int restoring_receive(struct monitor *monitor, struct restoring *restoring, int launcher, struct error *error)
{
	const struct incoming_target target = { &restoring->file.layout, monitor->vm.ram.regions[0].host,
		                                restoring->file.fd };
	struct incoming *stream = &restoring->stream;
	struct archive state = { .loading = true };
	bool paused;

	stream->input.hang_up = launcher;
	if (receive_until_terminated(stream, &target, error) < 0)
		return -1;
	state.bytes = stream->payload;
	state.size = stream->frame.size;
	archive_bool(&state, &paused);
	if (paused)
		vcpus_hold(monitor, HOLD_PAUSED);
	return load_state(monitor, restoring, &state, error);
}

void restoring_finish(struct restoring *restoring)
{
	struct incoming *stream = &restoring->stream;

	incoming_answer(stream);
	fd_close(&stream->answers);
	fd_close(&stream->input.fd);
	fd_close(&restoring->file.fd);
	free(stream->payload);
	free(restoring->state.bytes);
}
