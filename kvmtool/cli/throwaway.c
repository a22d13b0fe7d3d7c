/* The guard asks for the fork itself, so there is no moment at which the clone has nobody to end it. */
#include "cli/throwaway.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "cli/commands.h"
#include "client/control.h"
#include "client/copies.h"

struct report {
	char name[NAME_SIZE]; /* empty after a failure */
	struct error error;
};

struct search {
	int home;
	const struct record *clone;
	bool found;
};

static int ask_for_clone(int home, const char *source, struct report *report)
{
	json_t *reply = copies_ask(home, source, NULL, json_pack("{sssb}", "op", "fork", "detach", true),
	                           &report->error);
	const char *name;

	if (!reply)
		return -1;
	if (json_unpack(reply, "{s[{ss}]}", "clones", "name", &name) < 0)
		return fail(&report->error, "'%s' did not name its clone; see that this lkvm started it",
		            source);
	copy_text(report->name, name);
	json_decref(reply);
	return 0;
}

static void look_for_descendant(const char *name, void *context)
{
	struct search *search = context;
	const struct record *clone = search->clone;
	struct record record;
	struct error ignored;
	int fd = record_open(search->home, name, &record, &ignored);

	if (fd < 0)
		return;
	close(fd);
	search->found |= record.family == clone->family && record.serial > clone->serial &&
	                 strcmp(record.source, clone->source) != 0;
}

/* Finding a tree reads every record there is, so first see whether any live VM could be in it. */
static void stop_descendants(int home, struct record *clone)
{
	struct search search = { home, clone, false };
	struct error ignored;

	if (client_scan(home, look_for_descendant, &search, &ignored) == 0 && search.found)
		command_stop(4, (char *[]){ "stop", "--tree", "-n", clone->name, NULL });
}

static noreturn void guard(int socket, const char *source)
{
	struct report report = { 0 };
	struct client client = { .fd = -1 };
	struct record record;
	struct error ignored;
	int home, fd = -1;
	sigset_t all;
	char byte;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setsid();
	prctl(PR_SET_NAME, "lkvm-guard");
	fd_close_others(&socket, 1);
	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		fd_silence(stream);
	home = home_open(&report.error);
	/* A connection, unlike a name, cannot come to mean another VM. */
	if (home >= 0 && ask_for_clone(home, source, &report) == 0) {
		fd = record_open(home, report.name, &record, &ignored);
		client_open(&client, home, report.name, PATIENCE_MS, &ignored);
	}
	send(socket, &report, sizeof(report), MSG_NOSIGNAL);
	(void)!read(socket, &byte, 1);
	if (client.fd >= 0 && client_stop(&client, &ignored) == 0 && fd >= 0)
		record_wait(fd, &record, &ignored);
	close(socket);
	if (fd >= 0)
		stop_descendants(home, &record);
	_exit(0);
}

static int await_report(int socket, const char *source, int64_t deadline, struct report *report)
{
	int64_t left;

	while ((left = deadline - now_ns()) > 0) {
		if (poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, (int)MIN(left / 1000000 + 1, INT_MAX)) <=
		    0)
			continue;
		if (read(socket, report, sizeof(*report)) != sizeof(*report))
			return fail(&report->error, "the process that was to clone '%s' was killed", source);
		return *report->name ? 0 : -1;
	}
	errno = ETIMEDOUT;
	return fail_errno(&report->error, "cannot clone '%s'", source);
}

int throwaway_make(struct throwaway *clone, const char *source, int64_t deadline, struct error *error)
{
	struct report report;
	int pair[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 || (pid = fork()) < 0)
		return fail_errno(error, "cannot start a process to look after the clone");
	if (pid == 0)
		guard(pair[1], source);
	close(pair[1]);
	if (await_report(pair[0], source, deadline, &report) < 0) {
		close(pair[0]);
		*error = report.error;
		return -1;
	}
	clone->guard = pair[0];
	copy_text(clone->name, report.name);
	return 0;
}

void throwaway_end(struct throwaway *clone)
{
	char byte;

	if (clone->guard < 0)
		return;
	shutdown(clone->guard, SHUT_WR);
	(void)!read(clone->guard, &byte, 1);
	fd_close(&clone->guard);
}
