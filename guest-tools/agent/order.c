#include "order.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "../system/parameters.h"
#include "descendants.h"
#include "spawn.h"

static bool parse_dimension(char **text, char end, unsigned short *dimension)
{
	const char *start = *text;
	unsigned long number = strtoul(start, text, 10);

	*dimension = number;
	return *text != start && number == *dimension && *(*text)++ == end;
}

static void set_variable(int client, char *assignment)
{
	const char *name = strsep(&assignment, "=");

	if (!assignment || setenv(name, assignment, 1) < 0)
		worker_fail(client, assignment ? errno : EINVAL, "cannot set the variable '%s'", name);
}

/* This comes before the other records, whose variables replace the user's. */
static void choose_user(int client, struct frame *request, const char *default_user, struct order *order)
{
	const char *named = NULL, *problem;

	for (char *record = request->bytes; record < request->bytes + request->header.size;
	     record += strlen(record) + 1)
		named = after_prefix(record, "user=") ?: named;
	if (!named && !default_user)
		return;
	order->account = malloc(sizeof(*order->account));
	if (!order->account)
		worker_fail(client, errno, "cannot hold the command");
	problem = account_find(order->account, named ?: default_user);
	if (problem)
		worker_fail(client, EINVAL, "%s", problem);
	if (account_set_environment(order->account, named) < 0)
		worker_fail(client, errno, "cannot set the user's variables");
}

void order_read(struct order *order, int client, struct frame *request, const char *default_user)
{
	char *end = request->bytes + request->header.size, *value;
	size_t count = 0;

	*order = (struct order){ 0 };
	choose_user(client, request, default_user, order);
	order->argv = calloc(request->header.size / sizeof("arg=") + 1, sizeof(*order->argv));
	if (!order->argv)
		worker_fail(client, errno, "cannot hold the command");
	if (request->header.size && end[-1])
		worker_fail(client, EPROTO, "the command's last record has no NUL");
	for (char *record = request->bytes, *next; record < end; record = next) {
		next = record + strlen(record) + 1;
		if ((value = after_prefix(record, "arg="))) {
			order->argv[count++] = value;
		} else if ((value = after_prefix(record, "env="))) {
			set_variable(client, value);
		} else if ((value = after_prefix(record, "cwd="))) {
			if (chdir(value) < 0)
				worker_fail(client, errno, "cannot enter %s", value);
			unsetenv("PWD");
		} else if ((value = after_prefix(record, "tty=")) &&
		           parse_dimension(&value, ',', &order->size.ws_row) &&
		           parse_dimension(&value, '\0', &order->size.ws_col)) {
			order->has_terminal = true;
		} else if (strcmp(record, "detach=") == 0) {
			order->detach = true;
		} else if (!after_prefix(record, "user=")) {
			worker_fail(client, EINVAL, "the agent does not know the record '%s'", record);
		}
	}
	if (!count)
		worker_fail(client, EINVAL, "the command has no words");
	if (order->detach && order->has_terminal)
		worker_fail(client, EINVAL, "a detached command cannot have a terminal");
}

static pid_t start(int client, const struct order *order, const int streams[3], const char *terminal)
{
	pid_t pid = spawn(order->argv, streams, terminal, order->account);

	if (pid < 0)
		worker_fail(client, errno, "cannot run %s", order->argv[0]);
	return pid;
}

static void start_on_pipes(int client, const struct order *order, struct command *command)
{
	int *const ours[] = { &command->input, &command->outputs[0], &command->outputs[1] };
	int theirs[3], ends[2];

	for (int stream = 0; stream < 3; stream++) {
		if (pipe2(ends, O_CLOEXEC) < 0)
			worker_fail(client, errno, "cannot make a pipe");
		*ours[stream] = ends[stream == STDIN_FILENO];
		theirs[stream] = ends[stream != STDIN_FILENO];
		fcntl(*ours[stream], F_SETFL, O_NONBLOCK);
		/* Only its owner can open a pipe again, as /dev/stdout. */
		if (order->account)
			(void)!fchown(theirs[stream], order->account->user, order->account->group);
	}
	command->pid = start(client, order, theirs, NULL);
	for (int stream = 0; stream < 3; stream++)
		close(theirs[stream]);
}

static void start_on_terminal(int client, const struct order *order, struct command *command)
{
	int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
	char path[64];

	if (master < 0 || unlockpt(master) < 0 || ptsname_r(master, path, sizeof(path)) != 0 ||
	    ioctl(master, TIOCSWINSZ, &order->size) < 0 ||
	    (command->input = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
		worker_fail(client, errno, "cannot make a terminal, which needs devpts on /dev/pts");
	if (order->account)
		(void)!chown(path, order->account->user, -1);
	command->outputs[0] = master;
	command->has_terminal = true;
	command->pid = start(client, order, NULL, path);
}

static int watch_exits(int client)
{
	sigset_t set;
	int fd;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd < 0)
		worker_fail(client, errno, "cannot watch for the command's end");
	return fd;
}

/* Any user may then write to the console, as a program that logs to /dev/stdout has to. */
static void start_detached(int client, const struct order *order, struct command *command)
{
	struct stat console;

	if (order->account && isatty(STDOUT_FILENO) && fstat(STDOUT_FILENO, &console) == 0)
		fchmod(STDOUT_FILENO, console.st_mode | S_IWGRP | S_IWOTH);
	command->pid = start(client, order, (int[]){ -1, STDOUT_FILENO, STDERR_FILENO }, NULL);
}

void order_start(const struct order *order, int client, struct command *command)
{
	*command = COMMAND_NONE;
	descendants_adopt();
	command->exits = watch_exits(client);
	if (order->detach)
		start_detached(client, order, command);
	else if (order->has_terminal)
		start_on_terminal(client, order, command);
	else
		start_on_pipes(client, order, command);
}

void order_free(struct order *order)
{
	if (order->account)
		free(order->account->groups);
	free(order->account);
	free(order->argv);
}
