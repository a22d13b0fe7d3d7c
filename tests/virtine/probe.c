/*
 * A guest for the tests of virtines. It reads "COMMAND ARGUMENT" and does that, well or badly. With an
 * argument of its own, it opens that file and reads its first byte before the snapshot.
 */
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "secret.h"
#include "virtine.h"

enum { PAGE = 4096, KEPT_PAGES = 4, MIB = 1 << 20 };

static int counter, kept_file = -1;
static _Thread_local int thread_counter = 100;
static char *kept, *heap, *argument;

static unsigned long number(void)
{
	return strtoul(argument, &argument, 0);
}

static void print_result(long result)
{
	printf("%ld\n", result < 0 ? -errno : result);
}

/* It prints what it finds, and changes all of it. */
static void state(void)
{
	char *fresh = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	     next = '-';

	if (kept_file >= 0 && (read(kept_file, &next, 1) != 1 || close(kept_file) < 0))
		abort();
	printf("%d %d %c %d %d %c%c%c %d %p %p\n", counter++, thread_counter++, next,
	       fegetround() == FE_DOWNWARD, (*fresh)++, kept[0]++, kept[PAGE]++, kept[2 * PAGE]++, dup(1),
	       (void *)fresh, (void *)(heap = malloc(100000)));
	fesetround(FE_UPWARD);
	munmap(kept, PAGE);
	mprotect(kept + PAGE, PAGE, PROT_NONE);
}

static void remap(void)
{
	char *again =
		mmap(kept, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	char *moved = mremap(kept + PAGE, PAGE, MIB, MREMAP_MAYMOVE);

	madvise(kept + 2 * PAGE, PAGE, MADV_DONTNEED);
	printf("%d %c %d %d\n", *again, *moved, moved[MIB - 1], kept[2 * PAGE]);
}

/* The page is in the TLB when its protection changes. */
static void protect(void)
{
	*(volatile char *)kept = 1;
	mprotect(kept, PAGE, PROT_READ);
	*(volatile char *)kept = 2;
}

static void peek(void)
{
	printf("%d\n", *(volatile char *)number());
}

static void poke(void)
{
	*(volatile char *)number() = 1;
}

static void past_stack(void)
{
	const volatile char *top = environ[0] + strlen(environ[0]);

	printf("%d\n", top[number()]);
}

static void jump(void)
{
	((void (*)(void))kept)();
}

static int recurse(int depth) /* NOLINT(misc-no-recursion) */
{
	volatile char frame[PAGE] = { 1 };

	return depth < 0 ? 0 : recurse(depth + 1) + frame[depth % PAGE];
}

static void overflow(void)
{
	print_result(recurse(0));
}

static void divide(void)
{
	print_result(100 / (long)number());
}

static void illegal(void)
{
	__builtin_trap();
}

static void port(void)
{
	__asm__ volatile("out %al, $0x10");
}

static void read_cr3(void)
{
	__asm__ volatile("mov %%cr3, %%rax" ::: "rax");
}

static void old_system_call(void)
{
	__asm__ volatile("int $0x80");
}

static void spin(void)
{
	for (;;)
		__asm__ volatile("");
}

static void spin_in_calls(void)
{
	for (;;)
		getrandom(kept, KEPT_PAGES * PAGE, 0);
}

static void nap(void)
{
	print_result(usleep(1000 * number()));
}

static void allocate(void)
{
	const size_t size = number() * MIB;
	char *block = calloc(1, size);

	for (size_t i = 0; i < size; i += PAGE)
		((volatile char *)block)[i]++;
	printf("%d\n", block[0] + block[size - PAGE]);
	free(block);
}

static void flood(void)
{
	while (write(1, kept, PAGE) > 0)
		continue;
}

static void *idle(void *nothing)
{
	return nothing;
}

static void thread(void)
{
	print_result(pthread_create(&(pthread_t){ 0 }, NULL, idle, NULL));
}

static void child(void)
{
	print_result(fork());
}

static void connect_out(void)
{
	print_result(socket(AF_INET, SOCK_STREAM, 0));
}

static void raw(void)
{
	unsigned long a[7];

	for (size_t i = 0; i < sizeof(a) / sizeof(*a); i++)
		a[i] = number();
	print_result(syscall((long)a[0], a[1], a[2], a[3], a[4], a[5], a[6]));
}

static void cat(void)
{
	for (char *path; (path = strsep(&argument, " "));) {
		const int fd = open(path, O_RDONLY);
		const ssize_t size = fd < 0 ? -1 : read(fd, kept, PAGE);

		if (size < 0)
			print_result(size);
		else
			fwrite(kept, 1, size, stdout);
	}
}

static void map_file(void)
{
	char *text = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(argument, O_RDONLY), 0);

	madvise(text, PAGE, MADV_DONTNEED);
	fputs(text, stdout);
}

static void lock(void)
{
	print_result(fcntl(kept_file, F_SETLK, &(struct flock){ .l_type = F_RDLCK }));
	print_result(virtine_host("look", NULL, 0, NULL, 0));
}

static void move(void)
{
	const char *from = strsep(&argument, " ");

	print_result(rename(from, argument));
}

static void waits(void)
{
	struct timespec soon;
	fd_set readable, writable;
	sem_t never;

	FD_ZERO(&readable);
	FD_ZERO(&writable);
	FD_SET(0, &readable);
	FD_SET(1, &writable);
	print_result(select(2, &readable, &writable, NULL, NULL));
	print_result(select(0, NULL, NULL, NULL, &(struct timeval){ .tv_usec = 1000 }));
	sem_init(&never, 0, 0);
	clock_gettime(CLOCK_REALTIME, &soon);
	print_result(sem_timedwait(&never, &soon));
}

/* Copies that many reads of descriptor 7 back to it. */
static void echo(void)
{
	for (unsigned long left = number(); left; left--)
		print_result(write(7, kept, read(7, kept, 2)));
}

static void host(void)
{
	for (char *name, answer[8]; (name = strsep(&argument, " "));) {
		const long size = virtine_host(name, "asked", 5, answer, sizeof(answer));

		printf("%ld %.*s\n", size, size < 0 ? 0 : (int)size, answer);
	}
}

static void fresh(void)
{
	unsigned long bits = 0;

	print_result(getrandom(&bits, sizeof(bits), 0));
	printf("%lx %ld\n", bits, (long)time(NULL));
}

static void answer(void)
{
	virtine_return(argument, strlen(argument));
}

static void fail(void)
{
	fputs("it failed\n", stderr);
	exit((int)number());
}

static void hide(void)
{
	secret_hide(number(), kept + 3 * PAGE);
	secret_seek();
}

static const struct {
	const char *name;
	void (*run)(void);
} commands[] = {
#define COMMAND(name)                                                                                        \
	{                                                                                                    \
#name, name                                                                                  \
	}
	COMMAND(state),    COMMAND(remap),       COMMAND(protect),
	COMMAND(peek),     COMMAND(poke),        COMMAND(past_stack),
	COMMAND(jump),     COMMAND(overflow),    COMMAND(divide),
	COMMAND(illegal),  COMMAND(port),        COMMAND(read_cr3),
	COMMAND(abort),    COMMAND(spin),        COMMAND(spin_in_calls),
	COMMAND(nap),      COMMAND(allocate),    COMMAND(old_system_call),
	COMMAND(flood),    COMMAND(thread),      COMMAND(child),
	COMMAND(raw),      COMMAND(connect_out), COMMAND(cat),
	COMMAND(map_file), COMMAND(echo),        COMMAND(host),
	COMMAND(fresh),    COMMAND(answer),      COMMAND(fail),
	COMMAND(hide),     COMMAND(secret_seek), COMMAND(lock),
	COMMAND(move),     COMMAND(waits),
};

int main(int argc, char **argv)
{
	static char line[PAGE];
	const char *name;

	kept = mmap(NULL, KEPT_PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	kept[0] = kept[PAGE] = kept[2 * PAGE] = 'k';
	fesetround(FE_DOWNWARD);
	if (argc > 1 && read(kept_file = open(argv[1], O_RDONLY), &(char){ 0 }, 1) != 1)
		return 2;
	if (secret_read(line, sizeof(line) - 1) < 0)
		return 2;
	argument = line;
	name = strsep(&argument, " ");
	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++)
		if (!strcmp(name, commands[i].name)) {
			commands[i].run();
			return 0;
		}
	return 2;
}
