/* setjmp and longjmp as a compiler emits them. It is built with and without optimization. */
#include "module.h"

static jmp_buf outer, inner;
static void (*volatile jump)(jmp_buf, int) = longjmp;

static void jump_from_a_frame(jmp_buf target, int value)
{
	volatile char frame[4096];

	frame[0] = value;
	jump(target, frame[0]);
}

static void values(void)
{
	volatile int got = -1, turns = 0;

	got = setjmp(outer);
	EXPECT(got, turns == 0 ? 0 : turns == 1 ? 1 : -5);
	if (++turns < 3)
		jump_from_a_frame(outer, turns == 1 ? 0 : -5);
}

/* The stack has 64 KiB, so this fails unless each jump gives its frames back. */
static void many_times(void)
{
	volatile int turns = 0;

	(void)setjmp(outer);
	if (++turns < 10000)
		jump_from_a_frame(outer, 1);
	EXPECT(turns, 10000);
}

static void two_in_a_function(void)
{
	volatile int trail = 0;

	for (volatile int turn = 0; turn < 2; turn++) {
		switch (setjmp(outer)) {
		case 0:
			trail = trail * 10 + 1;
			if (setjmp(inner))
				jump_from_a_frame(outer, 2);
			trail = trail * 10 + 2;
			jump_from_a_frame(inner, 1);
			break;
		case 2:
			trail = trail * 10 + 3;
		}
	}
	EXPECT(trail, 123123);
}

static int (*volatile again)(int, jmp_buf);

static int nest(int depth, jmp_buf chosen)
{
	jmp_buf own;

	if (setjmp(own))
		return depth;
	if (depth == 9)
		jump_from_a_frame(chosen, 1);
	return 100 + again(depth + 1, depth == 3 ? own : chosen);
}

static void past_other_frames(void)
{
	again = nest;
	EXPECT(again(0, NULL), 303);
}

/* Shells keep a jmp_buf by copying it. */
static void through_a_copy(void)
{
	static int trail;

	if (setjmp(outer)) {
		EXPECT(trail, 1);
		return;
	}
	__builtin_memcpy(inner, outer, sizeof(inner));
	CHECK(!setjmp(outer));
	trail++;
	jump_from_a_frame(inner, 1);
}

static void escape(int signal)
{
	jump_from_a_frame(outer, signal);
}

static void out_of_a_handler(void)
{
	static volatile int turns;

	handle(SIGALRM, escape, 0, 0);
	sigsetjmp(outer, true);
	EXPECT(blocked(), 0);
	if (++turns < 20) {
		alarm_in(500, 0);
		while (turns)
			if (turns % 2)
				sys_pselect6(0, NULL, NULL, NULL, NULL, NULL);
	}
	if (!setjmp(outer))
		sys_kill(sys_getpid(), SIGALRM);
	EXPECT(blocked(), bit(SIGALRM));
}

CASES(CASE(values), CASE(many_times), CASE(two_in_a_function), CASE(past_other_frames), CASE(through_a_copy),
      CASE(out_of_a_handler))
