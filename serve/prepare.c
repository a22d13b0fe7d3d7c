#include "prepare.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "client/control.h"
#include "exchange.h"
#include "memory.h"

enum { RETRY_MS = 20, HTTP_RETRY_MS = 200, LAST_WORDS_MS = 2000, FREEZE_MS = 600000 };
enum { HTTP_CLIENT_ERROR = 400, HTTP_SERVER_ERROR = 500, HTTP_BAD_GATEWAY = 502, HTTP_UNAVAILABLE = 503 };

struct preparation {
	const struct settings *settings;
	pid_t run; /* 0 once it has been reaped */
	int run_status;
	struct exchange exchange;
};

static noreturn void become_run(const struct settings *settings, const char *name, int owner, pid_t parent)
{
	char owner_flag[32];
	const char *first[] = { settings->lkvm, "run", "--name", name, "--loglevel", "warning", owner_flag };
	char **argv = allocate(sizeof(first) + (settings->run_flag_count + 1) * sizeof(*argv));

	snprintf(owner_flag, sizeof(owner_flag), "--owner-fd=%d", owner);
	memcpy(mempcpy(argv, first, sizeof(first)), settings->run_flags,
	       settings->run_flag_count * sizeof(*argv));
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent || fcntl(owner, F_SETFD, 0) < 0)
		_exit(EXIT_FATAL);
	fd_silence(STDIN_FILENO);
	execv(argv[0], argv);
	die(EXIT_FATAL, "cannot run %s: %s; build it with make", argv[0], strerror(errno));
}

static bool has_ended(struct preparation *preparation, int patience_ms)
{
	for (int status; preparation->run; patience_ms -= RETRY_MS) {
		if (waitpid(preparation->run, &status, WNOHANG) > 0) {
			preparation->run = 0;
			preparation->run_status =
				WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
		} else if (patience_ms <= 0) {
			break;
		} else {
			poll(NULL, 0, RETRY_MS);
		}
	}
	return !preparation->run;
}

static double timeout_seconds(const struct preparation *preparation)
{
	return (double)preparation->settings->ready_timeout_ns / NS_PER_SECOND;
}

static int await_server(struct preparation *preparation, struct error *error)
{
	struct exchange *exchange = &preparation->exchange;
	const double seconds = timeout_seconds(preparation);
	bool has_agent = false;
	enum exchange_end end;

	do {
		end = exchange_run(exchange, &(struct warm_up){ 0 }, error);
		if (end == EXCHANGE_OVER || end == EXCHANGE_FAILED)
			return end == EXCHANGE_OVER ? 0 : -1;
		has_agent |= end != EXCHANGE_NO_AGENT;
		if (has_ended(preparation, RETRY_MS))
			return fail(
				error,
				"lkvm run ended with status %d before a server listened on port %u; see what it printed",
				preparation->run_status, exchange->port);
	} while (now_ns() < exchange->deadline);
	if (!has_agent)
		return fail(
			error,
			"no agent answered within %g s; boot an image that has one, or raise --ready-timeout",
			seconds);
	return fail(
		error,
		"no server took a connection to 127.0.0.1:%u in the guest within %g s; check --guest-port, or raise --ready-timeout",
		exchange->port, seconds);
}

/* Cuts the answer down to its first line. Returns 0 if it has no status. */
static long http_status(char *answer)
{
	answer[strcspn(answer, "\r\n")] = '\0';
	return strncmp(answer, "HTTP/", strlen("HTTP/")) ? 0 : strtol(strchrnul(answer, ' '), NULL, 10);
}

/* A proxy in the guest answers 502 or 503 until the program behind it is up. */
static int send_warm_up(struct preparation *preparation, const struct warm_up *request, struct error *error)
{
	struct exchange *exchange = &preparation->exchange;
	enum exchange_end end;
	long status;

	do {
		end = exchange_run(exchange, request, error);
		status = http_status(exchange->answer);
	} while ((status == HTTP_BAD_GATEWAY || status == HTTP_UNAVAILABLE) &&
	         !has_ended(preparation, HTTP_RETRY_MS) && now_ns() + NS_PER_SECOND < exchange->deadline);
	if (end == EXCHANGE_STALLED)
		return fail(
			error,
			"the server had not finished with %s after %g s; see that the request is whole, or raise --ready-timeout",
			request->path, timeout_seconds(preparation));
	if (end != EXCHANGE_OVER)
		return fail(error,
		            "the server or the guest ended during the warm-up with %s; see what it printed",
		            request->path);
	if (!request->is_http)
		return 0;
	if (!exchange->answer_size || status >= HTTP_SERVER_ERROR)
		return fail(error, "the server answered %s with '%s'; mend the request or the server",
		            request->path, exchange->answer);
	if (status >= HTTP_CLIENT_ERROR)
		diag(DIAG_INFO, DIAG_WARNING, "the server answered %s with '%s', which may warm up little",
		     request->path, exchange->answer);
	return 0;
}

/* A working set serves a clone's first request only, and these clones serve many. */
static pid_t freeze(const struct preparation *preparation, const char *name, struct error *error)
{
	struct client client;
	json_t *reply;
	pid_t pid;

	if (client_open(&client, preparation->exchange.home, preparation->exchange.name, FREEZE_MS, error) <
	    0)
		return -1;
	reply = client_call(
		&client, json_pack("{sssssb}", "op", "template", "name", name, "working_set", false), error);
	client_close(&client);
	pid = reply ? (pid_t)json_integer_value(json_object_get(reply, "pid")) : -1;
	json_decref(reply);
	return pid;
}

/* The wait lets `run` print the rest of the console. */
static void end_booted(struct preparation *preparation)
{
	struct client client;
	struct error ignored;

	if (client_open(&client, preparation->exchange.home, preparation->exchange.name, 0, &ignored) == 0)
		client_tell(&client, MESSAGE_STOP, &ignored);
	client_close(&client);
	has_ended(preparation, LAST_WORDS_MS);
}

pid_t prepare_template(const struct settings *settings, const struct family_names *names, int owner,
                       struct error *error)
{
	struct preparation preparation = { settings, .exchange = { home_open(error), names->booted,
		                                                   settings->guest_port,
		                                                   now_ns() + settings->ready_timeout_ns } };
	const pid_t self = getpid();
	int result;

	if (preparation.exchange.home < 0)
		return -1;
	preparation.run = fork();
	if (preparation.run < 0)
		return fail_errno(error, "cannot start lkvm run");
	if (preparation.run == 0)
		become_run(settings, names->booted, owner, self);
	result = await_server(&preparation, error);
	for (unsigned int i = 0; result == 0 && i < settings->warm_up_count; i++)
		result = send_warm_up(&preparation, &settings->warm_ups[i], error);
	if (result == 0)
		result = freeze(&preparation, names->template, error);
	end_booted(&preparation);
	return result;
}
