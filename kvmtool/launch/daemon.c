#include "launch/daemon.h"

#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/util.h"
#include "client/guest.h"
#include "monitor/clone/fork.h"
#include "monitor/saved/restoring.h"

enum { RETRY_MS = 10, TAIL_BYTES = 8192, TAIL_LINES = 40 };

/* A guest that is still booting may lose a request, so each is bounded. */
int daemon_await_agent(const struct run_settings *settings, int launcher)
{
	const enum agent_frame request =
		device_option(&settings->devices, "mount")->texts.count ? AGENT_CHECK_MOUNTS : AGENT_PING;
	const int64_t deadline = now_ns() + settings->ready_timeout_ns;
	int64_t patience = NS_PER_SECOND;
	int home = open_home_or_die();
	struct error error;

	do {
		struct agent agent = { -1, settings->boot.name, MIN(deadline, now_ns() + patience) };

		if (agent_call(&agent, home, request, NULL, 0, &error) == 0)
			return 0;
		if (error.code == EOPNOTSUPP)
			return EXIT_FATAL;
		if (poll(&(struct pollfd){ launcher, POLLIN, 0 }, 1, RETRY_MS) > 0)
			return EXIT_VM_ENDED;
		if (now_ns() >= agent.deadline)
			patience *= 2;
	} while (now_ns() < deadline);
	return EXIT_TIMEOUT;
}

static void print_end_of_console(int record)
{
	uint64_t end = log_end(record), cursor = end - MIN(end, TAIL_BYTES);
	char text[TAIL_BYTES], clean[TAIL_BYTES];
	size_t size = 0, start = sizeof(clean), count, lines = 0;

	while ((count = log_read(record, &cursor, text + size, sizeof(text) - size)))
		size += count;
	while (size--) {
		unsigned char byte = text[size];

		if (byte == '\n' && ++lines > TAIL_LINES)
			break;
		if (byte != '\r')
			clean[--start] = (char)(isprint(byte) || byte == '\n' || byte == '\t' ? byte : '?');
	}
	diag(DIAG_INFO, DIAG_INFO,
	     start < sizeof(clean) ? "its console ended with:" : "its console is empty");
	fwrite(clean + start, 1, sizeof(clean) - start, stderr);
	if (start < sizeof(clean) && clean[sizeof(clean) - 1] != '\n')
		fputc('\n', stderr);
}

static void tell_vm(int launcher, uint8_t order)
{
	send(launcher, &order, 1, MSG_NOSIGNAL);
}

/* A VM whose name nobody learns would only be left behind. */
static int let_go(const char *name, int launcher)
{
	if (puts(name) < 0 || fflush(stdout) != 0)
		die(EXIT_FATAL, "cannot write to stdout: %s", strerror(errno));
	tell_vm(launcher, LAUNCHER_LETS_GO);
	return 0;
}

static void await_report(const char *name, int launcher)
{
	struct clone_report report;

	if (TEMP_FAILURE_RETRY(recv(launcher, &report, sizeof(report), MSG_WAITALL)) != sizeof(report))
		die(EXIT_FATAL, "'%s' was killed before it was ready; see lkvm list --ended", name);
	terminate_text(report.error.text);
	if (report.failed)
		die_of(&report.error);
}

/* Reads the rest of the stream, which is how a sender that gets no answers can tell that the VM runs. */
static int await_migrated(const char *name)
{
	const struct input rest = { STDIN_FILENO, "stdin", -1 };
	char filler[64 * KIB];
	struct error ignored;

	signal(SIGPIPE, SIG_IGN);
	dprintf(STDOUT_FILENO, "%s\n", name);
	while (input_read(&rest, filler, sizeof(filler), &ignored) == sizeof(filler))
		continue;
	return 0;
}

static int await_booted(const struct run_settings *settings, int launcher, int record)
{
	const char *name = settings->boot.name;
	int status = daemon_await_agent(settings, launcher);
	struct record ended;
	struct error error;

	if (status == 0)
		return let_go(name, launcher);
	tell_vm(launcher, LAUNCHER_STOPS);
	if (record_wait(record, &ended, &error) < 0)
		die_of(&error);
	if (status == EXIT_FATAL)
		die(EXIT_FATAL, OLD_AGENT_CANNOT_MOUNT);
	if (status == EXIT_TIMEOUT)
		diag(DIAG_ERROR, DIAG_ERROR,
		     "no agent answered in '%s' within %g s; boot an image that has one, or raise --ready-timeout",
		     name, (double)settings->ready_timeout_ns / NS_PER_SECOND);
	else
		diag(DIAG_ERROR, DIAG_ERROR, "'%s' ended with status %d (%s) before its agent answered", name,
		     ended.ending.status, ended.ending.reason);
	print_end_of_console(record);
	return status;
}

/* A saved guest has booted already, and need not have an agent. */
int daemon_await_ready(const struct run_settings *settings, int launcher, int record)
{
	const struct restoring *restoring = settings->boot.restoring;
	const char *name = settings->boot.name;

	if (!restoring)
		return await_booted(settings, launcher, record);
	if (restoring->is_stream || restoring->as_template)
		await_report(name, launcher);
	return restoring->is_stream ? await_migrated(name) : let_go(name, launcher);
}
