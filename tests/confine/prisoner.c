/*
 * Stands in for a monitor, and needs no KVM. It takes the flags of `lkvm run`, starts a real keeper, and is
 * confined as a family's first member. Then it obeys lines of words from its input, and answers each with a
 * number, which for a failure is a negative errno value.
 */
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/commands.h"
#include "launch/launch.h"
#include "monitor/member.h"

enum { MAX_WORDS = 8 };

/* A word that is not a number stands for its own address. */
static long value_of(const char *word)
{
	char *end;
	long number = word ? strtol(word, &end, 0) : 0;

	return word && *end ? (long)word : number;
}

/* A system call is given by its name, or by its number. */
static long call_number(const char *word)
{
	const long number = isdigit(*word) ? value_of(word) : seccomp_syscall_resolve_name(word);

	assert(number >= 0);
	return number;
}

static long join(struct member *member, const char *name, int64_t timeout_ns)
{
	struct error error;
	int pending =
		member_join_begin(member, &(struct join_request){ name, .timeout_ns = timeout_ns }, &error);

	return pending < 0 || member_join_finish(member, pending, &error) < 0 ? -EPERM : getpid();
}

/* The child joins, answers, and takes over the input until it ends. */
static long descend(struct member *member, const char *name, int64_t timeout_ns)
{
	const pid_t child = fork();

	if (child == 0)
		return join(member, name, timeout_ns);
	waitid(P_PID, child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
	member_reap(member);
	return 0;
}

static long ask(const struct member *member, const long *values)
{
	const struct keeper_request message = {
		.kind = values[0], .device = values[1], .index = values[2], .pid = values[1]
	};
	struct keeper_answer answer;
	struct error error;
	int fd = keeper_fetch(member->keeper, &message, &answer, &error);

	return fd < 0 ? -EPERM : fd;
}

static long obey(struct member *member, char **words)
{
	struct ending ending = { .at = clock_ns(CLOCK_REALTIME) };
	const char *verb = words[0] ? words[0] : "";
	long values[MAX_WORDS - 1], result;

	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		values[i] = value_of(words[i + 1]);
	if (!strcmp(verb, "keeper"))
		return member->keeper;
	if (!strcmp(verb, "ask"))
		return ask(member, values);
	if (!strcmp(verb, "join") && words[1])
		return join(member, words[1], 0);
	if (!strcmp(verb, "fork") && words[1])
		return descend(member, words[1], values[1]);
	if (!strcmp(verb, "end") && words[1]) {
		copy_text(ending.reason, words[1]);
		member_leave(member, &ending);
		_exit(0);
	}
	result = syscall(call_number(verb), values[0], values[1], values[2], values[3], values[4], values[5]);
	return result < 0 ? -errno : result;
}

int main(int argc, char **argv)
{
	struct member member = { 0 };
	struct run_settings settings;
	struct error error;
	char text[4096];
	sigset_t deaths;

	run_flags_parse(&settings, argc, argv);
	run_devices_create(&settings);
	settings.boot.kvm = -1;
	sigemptyset(&deaths);
	sigaddset(&deaths, SIGCHLD);
	sigprocmask(SIG_BLOCK, &deaths, NULL);
	member.keeper = launch_family(&settings, open_home_or_die(), &error);
	if (member.keeper < 0)
		die_of(&error);
	dprintf(STDOUT_FILENO, "%ld\n", join(&member, settings.boot.name, 0));
	while (fgets(text, sizeof(text), stdin)) {
		char *words[MAX_WORDS] = { strtok(text, " \n") };

		for (size_t i = 1; i < MAX_WORDS; i++)
			words[i] = strtok(NULL, " \n");
		dprintf(STDOUT_FILENO, "%ld\n", obey(&member, words));
	}
	return 0;
}
