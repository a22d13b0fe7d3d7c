/*
 * With arguments, it prints them and its environment. Without, it stays, with a thread that counts SIGUSR1 in
 * a loop and another that writes each new count to a mapping of the file "count".
 */
#include "module.h"

static atomic_int count;

static void add_one(int signal)
{
	(void)signal;
	count++;
}

static void watch(void)
{
	EXPECT(sys_rt_sigprocmask(SIG_SETMASK, &(uint64_t){ 0 }, NULL, 8), 0);
	for (int seen = 0;; seen++) {
		while (count == seen)
			continue;
		sys_futex(&count, FUTEX_WAKE, 1, NULL, NULL, 0);
	}
}

static void stay(void)
{
	int file = sys_open("count", O_RDWR | O_CREAT, 0600);
	struct thread watcher;
	volatile char *shown;

	EXPECT(sys_write(file, "-", 1), 1);
	shown = (char *)(uintptr_t)sys_mmap(0, 1, READ_WRITE, MAP_SHARED, file, 0);
	handle(SIGUSR1, add_one, 0, 0);
	EXPECT(sys_rt_sigprocmask(SIG_BLOCK, &(uint64_t){ bit(SIGUSR1) }, NULL, 8), 0);
	start(&watcher, watch);
	for (;;) {
		int seen = count;

		*shown = '0' + seen;
		sys_futex(&count, FUTEX_WAIT, seen, NULL, NULL, 0);
	}
}

void _start(void)
{
	static char text[65536];
	int file;

	if (argument_count() == 1)
		stay();
	for (int i = 0; i < argument_count(); i++) {
		copy_argument(text, i);
		print(text);
		print("\n");
	}
	if (!environment_file(text, sizeof(text)))
		return;
	file = sys_open(text, O_RDONLY, 0);
	for (int64_t size; (size = sys_read(file, text, sizeof(text))) > 0;)
		sys_write(1, text, size);
}
