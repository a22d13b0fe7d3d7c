/* Signals, each sent by the module to itself. */
#include "module.h"

SYSCALL(rt_sigpending, uint64_t *, size_t);
SYSCALL(rt_sigsuspend, const uint64_t *, size_t);
SYSCALL(sigaltstack, const void *, void *);

static volatile int count;
static volatile uint64_t mask_inside;
static int ends[2];

static void note(int signal)
{
	volatile char scribble[256];

	for (size_t i = 0; i < sizeof(scribble); i++)
		scribble[i] = signal;
	mask_inside = blocked();
	count++;
}

static void send(int signal)
{
	EXPECT(sys_kill(sys_getpid(), signal), 0);
}

static void set_mask(uint64_t mask)
{
	EXPECT(sys_rt_sigprocmask(SIG_SETMASK, &mask, NULL, 8), 0);
}

/* It calls nothing, so its array is below the stack pointer. */
__attribute__((noinline)) static int spin_in_a_leaf(void)
{
	volatile int kept[16];
	int sum = 0;

	for (int i = 0; i < 16; i++)
		kept[i] = i;
	while (count < 3)
		continue;
	for (int i = 0; i < 16; i++)
		sum += kept[i];
	return sum;
}

static void in_a_loop(void)
{
	handle(SIGALRM, note, SA_RESTART, 0);
	alarm_in(2000, 2000);
	EXPECT(spin_in_a_leaf(), 120);
}

/* The same with an array of variable size, for which the compiler does not move the stack pointer either. */
__attribute__((noinline)) static int spin_over_an_array(int size)
{
	volatile int kept[size];
	int sum = 0;

	for (int i = 0; i < size; i++)
		kept[i] = 1;
	while (count < 3)
		continue;
	for (int i = 0; i < size; i++)
		sum += kept[i];
	return sum;
}

static void over_a_leafs_array(void)
{
	static volatile int size = 1000;

	handle(SIGALRM, note, SA_RESTART, 0);
	alarm_in(2000, 2000);
	EXPECT(spin_over_an_array(size), 1000);
}

static void (*volatile descend)(int);

static void branch(int depth)
{
	if (depth && !count) {
		descend(depth - 1);
		descend(depth - 1);
	}
}

static void in_recursion(void)
{
	descend = branch;
	handle(SIGALRM, note, 0, 0);
	alarm_in(2000, 0);
	descend(100);
	EXPECT(count, 1);
}

static void masks(void)
{
	uint64_t pending = 0;

	handle(SIGUSR1, note, 0, bit(SIGTERM));
	set_mask(bit(SIGUSR1));
	send(SIGUSR1);
	EXPECT(sys_rt_sigpending(&pending, 8), 0);
	CHECK(count == 0 && pending == bit(SIGUSR1));
	set_mask(bit(SIGUSR2));
	EXPECT(count, 1);
	EXPECT(mask_inside, bit(SIGUSR1) | bit(SIGUSR2) | bit(SIGTERM));
	EXPECT(blocked(), bit(SIGUSR2));
	handle(SIGUSR1, note, SA_NODEFER, 0);
	send(SIGUSR1);
	EXPECT(mask_inside, bit(SIGUSR2));
}

/* 32 to 34 are those that musl uses for timers, cancellation and setuid. */
static void queued(void)
{
	set_mask(-1);
	for (int signal = 32; signal <= 35; signal++) {
		handle(signal, note, 0, 0);
		for (int i = 0; i < 5; i++)
			send(signal);
	}
	set_mask(0);
	EXPECT(count, 20);
	EXPECT(blocked(), 0);
}

static void actions(void)
{
	struct action old;

	handle(SIGUSR1, note, 0x80000000, bit(SIGTERM));
	EXPECT(sys_rt_sigaction(SIGUSR1, NULL, &old, 8), 0);
	CHECK(old.handler == note && old.flags == 0x80000000 && old.mask == bit(SIGTERM));
	send(SIGUSR1);
	EXPECT(sys_rt_sigaction(SIGUSR1, &(struct action){ .handler = (void *)-2 }, &old, 8), 0);
	CHECK(count == 1 && !old.handler);
	send(SIGUSR1);
	EXPECT(sys_rt_sigaction(SIGUSR1, NULL, &old, 8), 0);
	CHECK(count == 1 && old.handler == (void *)-2);
	EXPECT(sys_rt_sigaction(SIGKILL, &old, NULL, 8), -EINVAL);
	EXPECT(sys_rt_sigaction(65, &old, NULL, 8), -EINVAL);
}

static void feed(int signal)
{
	EXPECT(sys_write(ends[1], &signal, 1), 1);
}

static void interrupted_and_restarted(void)
{
	char byte = 0;

	EXPECT(sys_pipe(ends), 0);
	handle(SIGALRM, note, 0, 0);
	alarm_in(5000, 5000);
	EXPECT(sys_read(ends[0], &byte, 1), -EINTR);
	handle(SIGALRM, feed, SA_RESTART, 0);
	EXPECT(sys_read(ends[0], &byte, 1), 1);
	EXPECT(byte, SIGALRM);
}

/* Some of these come between the last safe point and the kernel. If one were not seen, read would never
 * return. */
static void just_before_a_wait(void)
{
	char byte;

	EXPECT(sys_pipe(ends), 0);
	handle(SIGALRM, feed, SA_RESTART, 0);
	for (int i = 0; i < 5000; i++) {
		alarm_in(1 + i % 8, 0);
		for (volatile int delay = 0; delay < i % 1500; delay++)
			continue;
		EXPECT(sys_read(ends[0], &byte, 1), 1);
	}
}

static void waits_with_a_mask(void)
{
	uint64_t during = bit(SIGTERM), outside = bit(SIGUSR1) | bit(SIGUSR2);

	handle(SIGUSR1, note, SA_RESTART, 0);
	set_mask(outside);
	send(SIGUSR1);
	EXPECT(sys_rt_sigsuspend(&during, 8), -EINTR);
	CHECK(count == 1 && mask_inside == (during | bit(SIGUSR1)) && blocked() == outside);
	send(SIGUSR1);
	EXPECT(sys_pselect6(0, NULL, NULL, NULL, NULL, (uint64_t[]){ (uintptr_t)&during, 8 }), -EINTR);
	CHECK(count == 2 && blocked() == outside);
}

static char alternate[8192];

static void inspect(int signal, const int *info, void *context)
{
	uint32_t stack[3];

	CHECK(info[0] == signal && info[4] == sys_getpid() && context);
	CHECK((uintptr_t)stack - (uintptr_t)alternate < sizeof(alternate));
	EXPECT(sys_sigaltstack(NULL, stack), 0);
	count = stack[1];
}

static void information_and_stack(void)
{
	EXPECT(sys_sigaltstack((uint32_t[]){ (uintptr_t)alternate, 0, sizeof(alternate) }, NULL), 0);
	handle(SIGUSR1, inspect, SA_SIGINFO | SA_ONSTACK, 0);
	send(SIGUSR1);
	EXPECT(count, 1);
}

static void await_another(int signal)
{
	(void)signal;
	alarm_in(2000, 0);
	while (!count)
		continue;
}

static void inside_a_handler(void)
{
	handle(SIGALRM, note, 0, 0);
	handle(SIGUSR1, await_another, 0, 0);
	send(SIGUSR1);
	EXPECT(mask_inside, bit(SIGUSR1) | bit(SIGALRM));
}

static void old_action_under_a_timer(void)
{
	void *const handlers[] = { send, note };
	struct action old;

	handle(SIGUSR1, handlers[1], 0, 0);
	handle(SIGALRM, note, SA_RESTART, 0);
	alarm_in(2000, 2000);
	for (int i = 0; count < 100; i++) {
		EXPECT(sys_rt_sigaction(SIGUSR1, &(struct action){ handlers[i % 2], 0, NULL, 0 }, &old, 8),
		       0);
		EXPECT(old.handler == handlers[(i + 1) % 2], 1);
	}
}

CASES(CASE(in_a_loop), CASE(over_a_leafs_array), CASE(old_action_under_a_timer), CASE(in_recursion),
      CASE(masks), CASE(queued), CASE(actions), CASE(interrupted_and_restarted), CASE(just_before_a_wait),
      CASE(waits_with_a_mask), CASE(information_and_stack), CASE(inside_a_handler))
