/*
 * Runs the program that its argv[0] names, and sees the system calls of that and all its descendants through
 * a seccomp filter. By the plan in the file $SABOTEUR_PLAN it lists them, or makes one fail.
 *
 * A call is known as "ROLE NAME DETAIL". The detail is an ioctl's request, or the kind of file that is used.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <poll.h>
#include <seccomp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"

enum { IDLE, LISTING, STRIKING };
enum { CALL_SIZE = 64, MOST_CALLS = 4096, HANDOVER_FD = 999 };

/* saboteur.py knows this layout. */
struct plan {
	_Atomic int32_t mode, countdown, count;
	int32_t code, source, keeper;
	char target[CALL_SIZE];
	char calls[MOST_CALLS][CALL_SIZE];
};

/* With valid arguments these cannot fail, or have done their work even if they say so. */
static const char *const sure_calls[] = {
	"arch_prctl",  "clock_gettime", "close",           "close_range",     "exit",
	"exit_group",  "futex",         "getegid",         "geteuid",         "getgid",
	"getpid",      "getppid",       "gettid",          "getuid",          "kill",
	"rseq",        "rt_sigaction",  "rt_sigprocmask",  "rt_sigreturn",    "restart_syscall",
	"sched_yield", "setpgid",       "set_robust_list", "set_tid_address", "tgkill",
	"umask",       "wait4",         "waitid",
};

static int load_filter(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_NOTIFY);
	int failed = !filter;

	for (size_t i = 0; i < ARRAY_SIZE(sure_calls); i++)
		failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW,
		                           seccomp_syscall_resolve_name(sure_calls[i]), 0);
	failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1, SCMP_A1(SCMP_CMP_EQ, KVM_RUN));
	failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(sendmsg), 1,
	                           SCMP_A0(SCMP_CMP_EQ, HANDOVER_FD));
	if (failed || seccomp_load(filter) < 0)
		errx(1, "cannot load the filter");
	return seccomp_notify_fd(filter);
}

static bool is_thread_of(pid_t process, pid_t thread)
{
	return process == thread || tgkill(process, thread, 0) == 0;
}

static void describe_file(const struct seccomp_notif *call, char detail[static 32])
{
	char path[64], link[32] = "";

	snprintf(path, sizeof(path), "/proc/%u/fd/%d", call->pid, (int)call->data.args[0]);
	(void)!readlink(path, link, sizeof(link) - 1);
	if (sscanf(link, "anon_inode:[%31[a-z]", detail) != 1 && sscanf(link, "%31[a-z]", detail) != 1)
		snprintf(detail, 32, "file");
}

static void describe(const struct plan *plan, pid_t client, const struct seccomp_notif *call, char *text)
{
	const pid_t thread = (pid_t)call->pid;
	const int number = call->data.nr;
	const char *role = thread == client                     ? "client"
	                   : thread == plan->keeper             ? "keeper"
	                   : is_thread_of(plan->source, thread) ? "source"
	                                                        : "other";
	char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number), detail[32] = "-";
	int size = snprintf(text, CALL_SIZE, "%s %s ", role, name);

	free(name);
	if (plan->mode == STRIKING && strncmp(text, plan->target, size) != 0)
		return;
	if (number == SCMP_SYS(ioctl) || number == SCMP_SYS(fcntl) || number == SCMP_SYS(flock))
		snprintf(detail, sizeof(detail), "%#x", (unsigned int)call->data.args[1]);
	else if (number == SCMP_SYS(read) || number == SCMP_SYS(write))
		describe_file(call, detail);
	snprintf(text + size, CALL_SIZE - size, "%s", detail);
}

static bool strikes(struct plan *plan, pid_t client, const struct seccomp_notif *call)
{
	char text[CALL_SIZE] = "";
	int index;

	describe(plan, client, call, text);
	if (plan->mode == LISTING && (index = plan->count++) < MOST_CALLS)
		memcpy(plan->calls[index], text, CALL_SIZE);
	return plan->mode == STRIKING && !strcmp(text, plan->target) && plan->countdown-- == 1;
}

static noreturn void supervise(struct plan *plan, pid_t command, bool is_client, int listener)
{
	struct pollfd watched = { listener, POLLIN, 0 };

	while (poll(&watched, 1, -1) > 0 && watched.revents & POLLIN) {
		struct seccomp_notif call = { 0 };
		struct seccomp_notif_resp answer = { .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
		bool struck;

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
			continue;
		struck = plan->mode != IDLE && (is_client || (pid_t)call.pid != command) &&
		         strikes(plan, command, &call);
		/* brk(2) fails by returning an address below the one that was asked for. */
		if (struck)
			answer = (struct seccomp_notif_resp){ .error = call.data.nr == SCMP_SYS(brk)
				                                               ? 0
				                                               : -plan->code };
		answer.id = call.id;
		/* A call that a signal has interrupted comes again. */
		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) < 0 && struck)
			plan->countdown++;
	}
	_exit(0);
}

/* It is nobody's child here, and ends with the last process that has the filter. */
static void start_supervisor(struct plan *plan, int socket, bool is_client)
{
	const pid_t command = getpid(), child = fork();
	struct fd_parcel parcel;
	char byte;

	if (child < 0)
		err(1, "fork");
	if (child > 0) {
		waitpid(child, NULL, 0);
		return;
	}
	if (fork() != 0)
		_exit(0);
	fd_close_others(&socket, 1);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fd_silence(fd);
	if (fd_receive(socket, &byte, 1, &parcel, 0) != 1)
		_exit(1);
	supervise(plan, command, is_client, parcel.fds[0]);
}

int main(int argc, char **argv)
{
	int file = open(getenv("SABOTEUR_PLAN") ?: "", O_RDWR | O_CLOEXEC), pair[2], listener;
	struct plan *plan = mmap(NULL, sizeof(*plan), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	if (argc < 2 || plan == MAP_FAILED || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
	    dup3(pair[0], HANDOVER_FD, O_CLOEXEC) < 0)
		err(1, "cannot set up");
	/* `lkvm run` itself is only a console, and takes part in no operation. */
	start_supervisor(plan, pair[1], strcmp(argv[1], "run") != 0);
	listener = load_filter();
	if (fd_send(HANDOVER_FD, "", 1, &listener, 1) < 0)
		_exit(1);
	execv(argv[0], argv);
	err(1, "%s", argv[0]);
}
