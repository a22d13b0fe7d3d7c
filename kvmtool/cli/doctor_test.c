#include "cli/doctor_test.h"

#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/installed.h"
#include "base/util.h"
#include "cli/findings.h"
#include "platform/platform.h"

#define WORDS(...) ((const char *[]){ "lkvm", __VA_ARGS__, NULL })
#define IN(name, script) WORDS("exec", "-n", name, "--", "sh", "-c", script)
#define REMEDY "report this with all of the output, and the end of dmesg"

enum { STEP_MS = 180000 };

struct step {
	const char *topic, *what;
	const char **words;
	const char *answer; /* what it must print, or NULL for anything */
};

struct result {
	int status;
	double ms;
	char output[2048];
};

/* Its output goes to a file, since a VM that is starting could hold a pipe open. */
static struct result run(const char *program, const char **words)
{
	struct result result = { .status = -1 };
	const int64_t start = now_ns();
	int output = memfd_create("output", MFD_CLOEXEC);
	const pid_t child = output < 0 ? -1 : fork();
	struct pollfd ended = { -1, POLLIN, 0 };

	if (child == 0) {
		fd_silence(STDIN_FILENO);
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
		execv(program, (char *const *)words);
		_exit(EXIT_FAILURE);
	}
	if (child > 0 && (ended.fd = (int)syscall(SYS_pidfd_open, child, 0)) >= 0 &&
	    poll(&ended, 1, STEP_MS) == 0)
		kill(child, SIGKILL);
	if (child > 0)
		waitpid(child, &result.status, 0);
	result.ms = (double)(now_ns() - start) / 1e6;
	(void)!pread(output, result.output, sizeof(result.output) - 1, 0);
	fd_close(&ended.fd);
	fd_close(&output);
	return result;
}

static bool take(const char *program, const struct step *step)
{
	struct result result = run(program, step->words);

	if (result.status == 0 && (!step->answer || !strcmp(result.output, step->answer)))
		return say(GOOD, step->topic, NULL, "%9.1f ms  %s", result.ms, step->what) == GOOD;
	say(FAILURE, step->topic, NULL, "%9.1f ms  %s; %s:", result.ms, step->what,
	    result.status ? "it failed, and printed" : "the answer is wrong");
	for (char *rest = result.output, *line; (line = strsep(&rest, "\n"));)
		if (*line)
			say_more("%s", line);
	say_more("remedy: " REMEDY);
	return false;
}

static bool take_all(const char *program, const char *device, const char *kernel, const char *image)
{
	const struct step steps[] = {
		{ "boot", "two vCPUs, until the agent answers",
		  WORDS("run", "--daemon", "--name", "source", "--dev", device, "-k", kernel, "-i", image,
		        "-c", "2"),
		  NULL },
		{ "exec", "a command in the source", IN("source", "echo warm >/state; nproc"), "2\n" },
		{ "fork", "a clone", WORDS("fork", "-n", "source", "-d", "clone", "--resettable"),
		  "clone\n" },
		{ "exec", "it has the source's files, and its own name",
		  IN("clone", "cat /state; hostname; echo changed >/state"), "warm\nclone\n" },
		{ "exec", "both its vCPUs have timers",
		  IN("clone", "taskset 1 usleep 1000 && taskset 2 usleep 1000"), "" },
		{ "exec", "the source is unchanged", IN("source", "cat /state"), "warm\n" },
		{ "save", "the clone", WORDS("save", "-n", "clone", "saved"), "" },
		{ "reset", "the clone", WORDS("reset", "-n", "clone"), NULL },
		{ "exec", "it is back at its fork", IN("clone", "cat /state"), "warm\n" },
		{ "restore", "the saved clone",
		  WORDS("restore", "saved", "--daemon", "--name", "copy", "--dev", device), NULL },
		{ "exec", "it is as it was saved", IN("copy", "usleep 1000; cat /state; hostname"),
		  "changed\ncopy\n" },
		{ "template", "the source, with a pool",
		  WORDS("template", "-n", "source", "-d", "frozen", "--pool", "1"), NULL },
		{ "exec --fork", "a clone from the pool, a command and its end",
		  WORDS("exec", "-n", "frozen", "--fork", "--", "cat", "/state"), "warm\n" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		if (!take(program, &steps[i]))
			return false;
	return true;
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *place)
{
	(void)file, (void)kind, (void)place;
	remove(path);
	return 0;
}

/* The commands take a signal, and this process stays to end their VMs. */
static void outlast(int signal)
{
	(void)signal;
}

bool doctor_test(const char *device)
{
	char program[PATH_MAX], kernel[PATH_MAX], image[PATH_MAX], kvm[PATH_MAX], draft[PATH_MAX],
		home[PATH_MAX];
	struct error error;
	bool passed;

	if (installed_path("lkvm", program, &error) < 0 ||
	    installed_path(platform_kernel.installed, kernel, &error) < 0 ||
	    installed_path("guest/base.cpio", image, &error) < 0)
		return say(FAILURE, "test", NULL, "%s", error.text) == GOOD;
	snprintf(draft, sizeof(draft), "%.4000s/.lkvm/.doctor-XXXXXX", getenv("HOME"));
	if (!realpath(device, kvm) || !mkdtemp(draft) || !realpath(draft, home) || chdir(home) < 0 ||
	    setenv("HOME", home, 1) < 0)
		return say(FAILURE, "test", NULL, "cannot make a folder in $HOME/.lkvm: %m") == GOOD;
	signal(SIGINT, outlast);
	signal(SIGPIPE, outlast);
	passed = take_all(program, kvm, kernel, image);
	run(program, WORDS("stop", "--all"));
	nftw(home, remove_one, 8, FTW_DEPTH | FTW_PHYS);
	return passed;
}
