/*
 * Keeps a deep queue of direct reads and writes on a block device, and checks every one. On SIGTERM it
 * checks the whole range and exits. What it writes is fresh from getrandom(), so it differs among clones.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each slot of the queue has blocks of its own, so no two requests overlap. */
enum { DEPTH = 32, BLOCKS = 8 * DEPTH, BLOCK_WORDS = 3 * 512 / 8 };

static _Alignas(4096) uint64_t buffers[DEPTH][512];
static uint64_t tags[BLOCKS];
static struct iocb requests[DEPTH];
static volatile sig_atomic_t stopping;

static void stop(int signal)
{
	stopping = signal;
}

static void prepare(int fd, size_t slot, size_t block, bool write)
{
	if (write && getrandom(&tags[block], sizeof(*tags), GRND_INSECURE) < 0)
		err(1, "getrandom");
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		buffers[slot][i] = write ? tags[block] + i : 0;
	requests[slot] = (struct iocb){
		.aio_data = block,
		.aio_lio_opcode = write ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
		.aio_fildes = fd,
		.aio_buf = (uintptr_t)buffers[slot],
		.aio_nbytes = BLOCK_WORDS * sizeof(uint64_t),
		.aio_offset = (int64_t)(block * sizeof(*buffers)),
	};
}

static void run_batch(aio_context_t context)
{
	struct iocb *batch[DEPTH];
	struct io_event events[DEPTH];

	for (size_t slot = 0; slot < DEPTH; slot++)
		batch[slot] = &requests[slot];
	if (syscall(SYS_io_submit, context, DEPTH, batch) != DEPTH)
		err(1, "io_submit");
	for (long done = 0, count; done < DEPTH; done += count) {
		count = TEMP_FAILURE_RETRY(
			syscall(SYS_io_getevents, context, 1, DEPTH - done, events + done, NULL));
		if (count < 0)
			err(1, "io_getevents");
	}
	for (struct io_event *event = events; event < events + DEPTH; event++) {
		if (event->res != BLOCK_WORDS * sizeof(uint64_t))
			errx(1, "block %llu gave %lld", event->data, event->res);
		for (size_t i = 0; i < BLOCK_WORDS; i++)
			if (buffers[event->data % DEPTH][i] != tags[event->data] + i)
				errx(1, "block %llu is wrong", event->data);
	}
}

static void sweep(aio_context_t context, int fd, bool write)
{
	for (size_t first = 0; first < BLOCKS; first += DEPTH) {
		for (size_t slot = 0; slot < DEPTH; slot++)
			prepare(fd, slot, first + slot, write);
		run_batch(context);
	}
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDWR | O_DIRECT) : -1;
	aio_context_t context = 0;
	int rounds_left = 8;

	if (fd < 0 || syscall(SYS_io_setup, DEPTH, &context) < 0)
		err(1, "churn DEVICE");
	signal(SIGTERM, stop);
	sweep(context, fd, true);
	puts("churning");
	fflush(stdout);
	for (; rounds_left; rounds_left -= stopping != 0) {
		for (size_t slot = 0; slot < DEPTH; slot++)
			prepare(fd, slot, random() % (BLOCKS / DEPTH) * DEPTH + slot, random() % 2);
		run_batch(context);
	}
	sweep(context, fd, false);
	return 0;
}
