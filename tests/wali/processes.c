/* Threads, fork and execve. */
#include "module.h"

static atomic_int lock, stop, seen;
static int total = 5;

static void add_up(void)
{
	for (int i = 0; i < 2000; i++) {
		while (atomic_exchange(&lock, 1))
			sys_futex(&lock, FUTEX_WAIT, 1, NULL, NULL, 0);
		total++;
		lock = 0;
		sys_futex(&lock, FUTEX_WAKE, 1, NULL, NULL, 0);
	}
}

static void threads(void)
{
	struct thread workers[8];

	/* A new thread must not write the module's data afresh. */
	total = 0;
	for (int i = 0; i < 8; i++)
		start(&workers[i], add_up);
	for (int i = 0; i < 8; i++)
		join(&workers[i]);
	EXPECT(total, 16000);
	EXPECT(sys_futex(&lock, FUTEX_WAIT, 0, &(struct time){ 0, 1000 }, NULL, 0), -ETIMEDOUT);
	EXPECT(sys_futex(&lock, FUTEX_WAIT, 1, NULL, NULL, 0), -EAGAIN);
}

static volatile uintptr_t handlers_stack;

static void note_thread(int signal)
{
	handlers_stack = (uintptr_t)&signal;
	seen = sys_gettid();
}

static void spin(void)
{
	EXPECT(blocked() & bit(SIGUSR2), bit(SIGUSR2));
	while (!seen)
		continue;
}

static void signal_to_a_thread(void)
{
	struct thread spinner;

	handle(SIGUSR1, note_thread, 0, 0);
	EXPECT(sys_rt_sigprocmask(SIG_BLOCK, &(uint64_t){ bit(SIGUSR2) }, NULL, 8), 0);
	start(&spinner, spin);
	EXPECT(sys_tkill(spinner.id, SIGUSR1), 0);
	join(&spinner);
	EXPECT(seen, spinner.id);
}

/* The signal comes before the thread has left the first thread's stack, most times. */
static void signal_to_a_new_thread(void)
{
	char on_first_stack;

	for (int i = 0; i < 20; i++) {
		seen = 0;
		signal_to_a_thread();
		CHECK(handlers_stack > (uintptr_t)&on_first_stack + PAGE);
	}
}

static void map_and_unmap(void)
{
	sys_munmap(map(PAGE, READ_WRITE), PAGE);
}

static void keep_starting(void)
{
	struct thread brief;

	while (!stop) {
		start(&brief, map_and_unmap);
		join(&brief);
		sys_munmap(brief.stack_top - 16 * PAGE, 16 * PAGE);
	}
}

static void keep_forking(void)
{
	struct thread own;

	for (int i = 0; i < 20; i++) {
		int64_t child = sys_fork();

		if (child == 0) {
			start(&own, map_and_unmap);
			join(&own);
			leave(i);
		}
		EXPECT(status_of(child), i << 8);
	}
}

static void fork_among_threads(void)
{
	struct thread starter, forker;

	start(&starter, keep_starting);
	start(&forker, keep_forking);
	join(&forker);
	stop = true;
	join(&starter);
}

static int32_t narrow_word[2];
static int64_t wide_word;

static void keep_growing(void)
{
	while (!stop) {
		__builtin_wasm_memory_grow(0, 0);
		__builtin_wasm_memory_atomic_notify(narrow_word, 1);
	}
}

/* A child must not inherit a lock that another thread took for one of these instructions. */
static void fork_among_instructions(void)
{
	struct thread grower;

	start(&grower, keep_growing);
	for (int i = 0; i < 200; i++) {
		int64_t child = sys_fork();

		if (child == 0)
			leave(__builtin_wasm_memory_atomic_notify(narrow_word, 1) +
			      (__builtin_wasm_memory_grow(0, 1) < 1));
		EXPECT(status_of(child), 0);
	}
	stop = true;
	join(&grower);
}

static void wait_twice(void)
{
	EXPECT(__builtin_wasm_memory_atomic_wait32(&narrow_word[1], 0, -1), 0);
	EXPECT(__builtin_wasm_memory_atomic_wait64(&wide_word, 0, INT64_MAX), 0);
}

static void wait_and_notify(void)
{
	struct thread waiter;

	EXPECT(__builtin_wasm_memory_atomic_wait32(narrow_word, 1, -1), 1);
	EXPECT(__builtin_wasm_memory_atomic_wait64(&wide_word, 1LL << 32, -1), 1);
	EXPECT(__builtin_wasm_memory_atomic_wait32(narrow_word, 0, 1000), 2);
	start(&waiter, wait_twice);
	while (!__builtin_wasm_memory_atomic_notify(&narrow_word[1], 9))
		EXPECT(__builtin_wasm_memory_atomic_notify(narrow_word, 9), 0);
	while (!__builtin_wasm_memory_atomic_notify((int32_t *)&wide_word, 1))
		continue;
	join(&waiter);
}

static void wait_for_ever(void)
{
	EXPECT(sys_rt_sigprocmask(SIG_SETMASK, &(uint64_t){ 0 }, NULL, 8), 0);
	__builtin_wasm_memory_atomic_wait32(narrow_word, 0, -1);
}

static void nap(int milliseconds)
{
	sys_futex(&stop, FUTEX_WAIT, 0, &(struct time){ 0, milliseconds * 1000000LL }, NULL, 0);
}

static void waiter_leaves_signals_to_others(void)
{
	struct thread waiter;

	handle(SIGUSR1, note_thread, 0, 0);
	EXPECT(sys_rt_sigprocmask(SIG_BLOCK, &(uint64_t){ bit(SIGUSR1) }, NULL, 8), 0);
	start(&waiter, wait_for_ever);
	nap(200);
	EXPECT(sys_kill(sys_getpid(), SIGUSR1), 0);
	nap(50);
	EXPECT(sys_rt_sigprocmask(SIG_SETMASK, &(uint64_t){ 0 }, NULL, 8), 0);
	while (!seen)
		continue;
}

static void do_nothing(void)
{
}

/* musl cancels threads with this signal, and glibc wants it too. */
static void handler_outlasts_the_first_thread_made(void)
{
	struct thread other;

	handle(33, note_thread, 0, 0);
	start(&other, do_nothing);
	join(&other);
	EXPECT(sys_tkill(sys_gettid(), 33), 0);
	EXPECT(seen, sys_gettid());
}

static struct thread first = { .is_running = true };

static void outlive_the_first(void)
{
	join(&first);
	leave(9);
}

static void first_thread_exits(void)
{
	static struct thread second;
	int64_t child = sys_fork();

	if (child == 0) {
		sys_set_tid_address(&first.is_running);
		start(&second, outlive_the_first);
		sys_exit(0);
	}
	EXPECT(status_of(child), 9 << 8);
}

static void execute_a_program(void)
{
	int64_t child = sys_fork();

	if (child == 0)
		sys_execve("/bin/sh", (const char *[]){ "sh", "-c", "exit $(($0 + A))", "3", NULL },
		           (const char *[]){ "A=4", NULL });
	EXPECT(status_of(child), 7 << 8);
	EXPECT(sys_execve("/nothing", NULL, NULL), -ENOENT);
	EXPECT(sys_write(3, "junk", sys_open("junk", O_RDWR | O_CREAT, 0700) + 1) + sys_close(3), 4);
	EXPECT(sys_execve("junk", (const char *[]){ "junk", NULL }, NULL), -ENOEXEC);
}

static void execute_a_module(void)
{
	char own[256], environment[16] = "";

	copy_argument(own, 0);
	if (!same(own, "--renamed"))
		EXPECT(sys_execve(own, (const char *[]){ "--renamed", "execute_a_module", "-x", NULL },
		                  (const char *[]){ "A=b", NULL }),
		       0);
	EXPECT(argument_count(), 3);
	CHECK(environment_file(own, sizeof(own)));
	EXPECT(sys_read(sys_open(own, O_RDONLY, 0), environment, sizeof(environment)), 4);
	CHECK(same(environment, "A=b\n"));
}

CASES(CASE(threads), CASE(signal_to_a_thread), CASE(signal_to_a_new_thread),
      CASE(waiter_leaves_signals_to_others), CASE(handler_outlasts_the_first_thread_made),
      CASE(fork_among_threads), CASE(fork_among_instructions), CASE(wait_and_notify),
      CASE(first_thread_exits), CASE(execute_a_program), CASE(execute_a_module))
