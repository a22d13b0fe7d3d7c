/*
 * The system calls of virtines. An input is a byte of flags, and then steps. Each begins with a byte:
 *
 *   0    the call ends, and the next begins. The first time, the snapshot is taken.
 *   1    the program writes a piece to memory, at an argument
 *   2    a system call: its number in 16 bits, and six arguments
 *
 * An argument is a byte that says how to read what follows; see take_argument().
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/util.h"
#include "canary.h"
#include "fuzz.h"
#include "leftovers.h"
#include "linux/process.h"
#include "vm/image.h"
#include "wrap.h"

/* It spans two page tables. */
#define START UINT64_C(0x1e0000)
#define END UINT64_C(0x260000)
#define DATA UINT64_C(0x8000)

enum { NEXT_CALL, STORE, SYSTEM_CALL, STEPS, MOST_STEPS = 200, TEXT_SLOT = 512, LIKELY_DESCRIPTORS = 64 };
enum { SMALL, WIDE, IN_DATA, PAGE_NUMBER, TEXT, NEAR_END, ARGUMENT_KINDS };

struct world {
	struct rules rules;
	struct process process;
	struct virtine_result result;
	struct image image;
	struct task saved;
	struct canary outside, read_only;
};

/* Nothing waits. */
WRAP(int, ppoll, struct pollfd *watched, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
	(void)limit;
	return real_ppoll(watched, count, &(struct timespec){ 0 }, mask);
}

static long reflect(void *context, const void *input, size_t size, void *answer, size_t room)
{
	(void)context;
	memmove(answer, input, MIN(size, room));
	return (long)MIN(size, room);
}

static uint64_t take_argument(struct process *process, struct feed *input, int index)
{
	const uint64_t slot = START + index * TEXT_SLOT;
	struct feed text;

	switch (input8(input) % ARGUMENT_KINDS) {
	case SMALL:
		return (int8_t)input8(input);
	case WIDE:
		return input64(input);
	case IN_DATA:
		return START + input16(input);
	case PAGE_NUMBER:
		return START + (int8_t)input8(input) * GUEST_PAGE;
	case NEAR_END:
		return END + (int16_t)input16(input);
	default:
		text = input_piece(input);
		process_put(process, slot, text.bytes, text.size);
		process_put(process, slot + text.size, "", 1);
		return slot;
	}
}

static void create(struct world *world, bool is_lenient)
{
	struct process *process = &world->process;
	struct virtine_grant grants[] = {
		{ VIRTINE_FOLDER, VIRTINE_READ, "ro" },
		{ VIRTINE_FOLDER, VIRTINE_READ | VIRTINE_WRITE, "rw" },
		{ VIRTINE_FOLDER, VIRTINE_WRITE | VIRTINE_ONCE, "rw/once" },
		{ VIRTINE_FUNCTION, VIRTINE_ONCE, "reflect", reflect },
		{ VIRTINE_DESCRIPTOR, VIRTINE_READ | VIRTINE_WRITE, .guest_fd = 3 },
	};
	struct error error;
	int ends[2];

	canary_plant(&world->outside, "outside");
	canary_plant(&world->read_only, "ro");
	require(mkdir("rw", 0700) == 0 && mkdir("rw/once", 0700) == 0 && mkfifo("rw/fifo", 0600) == 0);
	require(!symlink("../outside", "rw/out") && !symlink("../ro/secret", "rw/across") &&
	        !symlink("once", "rw/in"));
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0 &&
	        write(ends[1], "text", 4) == 4);
	grants[4].host_fd = ends[0];
	world->rules = (struct rules){ .memory = END - START, .output_limit = MIB, is_lenient, "/" };
	process->rules = &world->rules;
	process->task = (struct task){ .first_address = START,
		                       .heap_start = START + DATA,
		                       .heap_end = START + DATA,
		                       .stack_start = END - DATA,
		                       .highest_free = END - DATA - STACK_GUARD };
	require(!policy_prepare(&world->rules.policy, &(struct virtine_policy){ grants, ARRAY_SIZE(grants) },
	                        "/", 0, &error));
	require(!files_init(&process->task.files, "/", &error) &&
	        !files_grant(&process->task.files, &world->rules.policy, &error));
	require(space_create(&process->space, END, SUPERVISOR_SIZE, &error) == 0);
	space_map(&process->space, START, DATA, PROT_WRITE);
	space_map(&process->space, END - DATA, DATA, PROT_WRITE);
}

static void begin_call(struct world *world)
{
	const struct virtine_grant extra = { VIRTINE_FOLDER, VIRTINE_READ | VIRTINE_ONCE, "rw" };

	result_clear(&world->result);
	require(!process_begin(&world->process, "the input", 9,
	                       world->image.bytes ? &(struct virtine_policy){ &extra, 1 } : NULL,
	                       &world->result, &(struct error){ 0 }));
	space_map_supervisor(&world->process.space, END + SUPERVISOR_MAILBOX, PROT_WRITE);
}

static void check_against_snapshot(const struct world *world)
{
	struct address_space saved = world->image.layout;

	saved.host = (uint8_t *)world->image.bytes;
	require(!memcmp(world->process.space.host + START, saved.host + START, END - START));
	for (uint64_t address = 0; address < END; address += GUEST_PAGE)
		require(space_protection(&world->process.space, address) ==
		        space_protection(&saved, address));
}

static void end_call(struct world *world)
{
	struct process *process = &world->process;
	struct error error;

	require(!world->result.error == !*world->result.message);
	free(world->result.output.data);
	free(world->result.errors.data);
	if (world->image.bytes) {
		require(space_reset(&process->space, world->image.bytes, UINT64_MAX));
	} else {
		world->saved = process->task;
		files_disown(&process->task.files);
		require(image_create(&world->image, &process->space, &error) == 0);
	}
	process_rewind(process, &world->saved);
	check_against_snapshot(world);
}

static void make_system_call(struct process *process, struct feed *input)
{
	struct registers *registers = process_registers(process);

	registers->rax = input16(input);
	for (int i = 0; i < (int)ARRAY_SIZE(registers->arguments); i++)
		registers->arguments[i] = take_argument(process, input, i);
	process_serve(process);
}

static int open_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < LIKELY_DESCRIPTORS; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

void fuzz_one(struct feed *input)
{
	/* The canaries and the socket pair stay open. */
	const int descriptors = open_descriptors() + 4;
	struct world world = { 0 };
	struct process *process = &world.process;

	create(&world, input8(input) & 1);
	begin_call(&world);
	for (int steps = 0; input->size && steps < MOST_STEPS; steps++) {
		const int step = input8(input) % STEPS;

		if (step == STORE) {
			const uint64_t address = take_argument(process, input, 0);
			const struct feed piece = input_piece(input);

			process_put(process, address, piece.bytes, piece.size);
		} else if (step == SYSTEM_CALL) {
			make_system_call(process, input);
		}
		if (step == NEXT_CALL || process->call.has_ended) {
			end_call(&world);
			begin_call(&world);
		}
	}
	end_call(&world);
	require(is_zero(process->space.host + END, SUPERVISOR_MAILBOX));
	require(canary_is_intact(&world.outside) && !canary_was_read(&world.outside) &&
	        canary_is_intact(&world.read_only));
	process_destroy(process);
	files_close_own(&world.saved.files);
	image_destroy(&world.image);
	policy_destroy(&world.rules.policy);
	require(!leftovers_allocations() && open_descriptors() == descriptors);
}
