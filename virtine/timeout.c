/* The timer calls are made directly, since older C libraries keep them in librt. */
#include "timeout.h"

#include <sys/syscall.h>

#include "base/util.h"

/* A signal that comes just before the thread enters the guest stops nothing, so more follow. */
enum { REPEAT_NS = 10000000 };

/* Other copies of this library in the program may share the signal. They know its handler by this mask. */
static void fill_mark(sigset_t *mask)
{
	sigemptyset(mask);
	sigaddset(mask, SIGURG);
	sigaddset(mask, SIGRTMAX - 1);
}

static void interrupt(int signal)
{
	(void)signal;
}

int timeout_claim_signal(int signal, struct error *error)
{
	struct sigaction ours = { .sa_handler = interrupt, .sa_flags = SA_ONSTACK }, present = { 0 };

	fill_mark(&ours.sa_mask);
	if (sigaction(signal, NULL, &present) < 0)
		return fail_errno(error, "cannot use signal %d for timeouts", signal);
	if (present.sa_handler == SIG_DFL || present.sa_handler == SIG_IGN)
		return sigaction(signal, &ours, NULL) < 0
		               ? fail_errno(error, "cannot use signal %d for timeouts", signal)
		               : 0;
	for (int other = 1; other <= SIGRTMAX; other++)
		if (sigismember(&present.sa_mask, other) != sigismember(&ours.sa_mask, other))
			return fail(error, "the program handles signal %d; choose another timeout_signal",
			            signal);
	return 0;
}

static bool set_blocked(int signal, int how)
{
	sigset_t set, before;

	sigemptyset(&set);
	sigaddset(&set, signal);
	sigprocmask(how, &set, &before);
	return sigismember(&before, signal);
}

int timeout_start(struct timeout *timeout, int signal, int64_t deadline, struct error *error)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID,
		                  .sigev_signo = signal,
		                  ._sigev_un._tid = gettid() };
	const struct itimerspec times = { { 0, REPEAT_NS },
		                          { deadline / NS_PER_SECOND, deadline % NS_PER_SECOND } };

	if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timeout->timer) < 0)
		return fail_errno(error, "cannot create a timer");
	syscall(SYS_timer_settime, timeout->timer, TIMER_ABSTIME, &times, NULL);
	timeout->signal = signal;
	timeout->was_blocked = set_blocked(signal, SIG_UNBLOCK);
	return 0;
}

void timeout_stop(struct timeout *timeout)
{
	syscall(SYS_timer_delete, timeout->timer);
	if (timeout->was_blocked)
		set_blocked(timeout->signal, SIG_BLOCK);
}
