#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "monitor/monitor.h"
#include "monitor/ram_file.h"
#include "monitor/saved/restoring.h"

static int map_file(struct vm *vm, struct restoring *restoring, struct error *error)
{
	const struct saved_file *file = &restoring->file;
	const struct working_set *set = &restoring->working_set;
	uint64_t size = file->layout.size[SECTION_RAM];
	uint8_t *host = vm->ram.regions[0].host;

	if (mmap(host, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file->fd,
	         (off_t)file->layout.at[SECTION_RAM]) == MAP_FAILED)
		return fail_errno(error, "cannot map the RAM in %s", file->label);
	madvise(host, size, MADV_DONTDUMP);
	for (const struct page_run *run = set->runs; run < set->runs + set->count; run++)
		if (run->written > 1 || !ram_at(&vm->ram, run->first * PAGE, run->count * PAGE))
			return fail(error, "%s is damaged: it has an impossible working set", file->label);
	if (ram_file_adopt(&vm->ram, file->fd, file->layout.at[SECTION_RAM], error) < 0)
		return -1;
	vm->ram.holes = restoring->holes;
	vm->working_set = *set;
	return 0;
}

static int load_state(struct vm *vm, const struct restoring *restoring, struct archive *state,
                      struct error *error)
{
	state_load(vm, state);
	return restoring_check_archive(restoring, state, error) < 0 ? -1 : vm_load(vm, error);
}

int restoring_build(struct vm *vm, struct restoring *restoring, struct error *error)
{
	const struct ram_config ram = { .size = restoring->plan.ram_size,
		                        .huge_pages = restoring->plan.huge_pages };

	if (ram_create(&vm->ram, &ram, error) < 0 ||
	    (!restoring->is_stream && map_file(vm, restoring, error) < 0) || vm_create(vm, error) < 0 ||
	    plan_adopt(vm, &restoring->plan, error) < 0)
		return -1;
	if (restoring->is_stream)
		return vcpus_prime(vm, error);
	return load_state(vm, restoring, &restoring->state, error);
}

/* There is no event loop yet to take a signal. */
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

int restoring_receive(struct vm *vm, struct restoring *restoring, int owner, struct error *error)
{
	const struct incoming_target target = { &restoring->file.layout, vm->ram.regions[0].host,
		                                restoring->file.fd };
	struct incoming *stream = &restoring->stream;
	struct archive state = { .loading = true };
	bool paused;

	stream->input.hang_up = owner;
	if (receive_until_terminated(stream, &target, error) < 0)
		return -1;
	state.bytes = stream->payload;
	state.size = stream->frame.size;
	archive_bool(&state, &paused);
	if (paused)
		vcpus_hold(vm, HOLD_PAUSED);
	return load_state(vm, restoring, &state, error);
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
