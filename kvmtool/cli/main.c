#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/title.h"
#include "base/util.h"
#include "base/version.h"
#include "cli/commands.h"

static int command_help(int argc, char **argv);
static int command_version(int argc, char **argv);

static const struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{ "run", command_run, "Boot a VM" },
	{ "fork", command_fork, "Clone a VM" },
	{ "template", command_template, "Freeze a copy of a VM, to clone it faster" },
	{ "reset", command_reset, "Rewind a resettable clone in place" },
	{ "checkpoint", command_checkpoint, "Set the point that it is rewound to" },
	{ "save", command_save, "Write a VM to a file" },
	{ "restore", command_restore, "Start a VM from such a file, or from a migration" },
	{ "migrate", command_migrate, "Move a running VM through a byte stream" },
	{ "serve", command_serve, "Give each connection to a clean clone of a server" },
	{ "call", command_call, "Run a static program in a VM with no kernel" },
	{ "exec", command_exec, "Run a command in a VM, or in a throwaway clone" },
	{ "cp", command_cp, "Copy files into or out of a VM" },
	{ "list", command_list, "Show the live VMs, or the ended ones" },
	{ "top", command_top, "Watch what each VM and family uses of the host" },
	{ "console", command_console, "Attach to a VM's console" },
	{ "logs", command_logs, "Print a VM's console output" },
	{ "wait", command_wait, "Wait for a VM to end, and return its status" },
	{ "pause", command_pause, "Stop a VM's CPUs" },
	{ "resume", command_resume, "Start them again" },
	{ "stop", command_stop, "End a VM" },
	{ "forward", command_forward, "Forward a port of the host to a live VM" },
	{ "timeout", command_timeout, "Show, set or extend the time that a VM has left" },
	{ "export-disk", command_export_disk, "Write a VM's disk out as a plain image" },
	{ "balloon", command_balloon, "Take memory from a guest, or give it back" },
	{ "stat", command_stat, "Print a guest's memory statistics" },
	{ "debug", command_debug, "Dump a VM's CPUs, or send it an NMI or a SysRq" },
	{ "sandbox", command_sandbox, "Run one of the host's commands in a VM" },
	{ "setup", command_setup, "Make a root folder that shows the host's programs" },
	{ "image", command_image, "Build, pull, list and remove images" },
	{ "doctor", command_doctor, "Check that this host can run and clone VMs" },
	{ "version", command_version, "Print the version" },
	{ "help", command_help, "List the commands, or the flags of one" },
};

static void print_commands(FILE *to)
{
	fputs("usage: lkvm COMMAND [ARGS]\n\n", to);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(to, "  %-11s %s\n", commands[i].name, commands[i].summary);
	fputs("\nSee lkvm help COMMAND for its flags.\n", to);
}

static int dispatch(const char *name, int argc, char **argv)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(name, commands[i].name))
			return commands[i].run(argc, argv);
	diag(DIAG_ERROR, DIAG_ERROR, "there is no command '%s'", name);
	print_commands(stderr);
	return EXIT_UNKNOWN_COMMAND;
}

static int command_help(int argc, char **argv)
{
	if (argc > 1 && argv[1][0] != '-')
		return dispatch(argv[1], 2, (char *[]){ argv[1], "-h", NULL });
	print_commands(stdout);
	return 0;
}

static int command_version(int argc, char **argv)
{
	(void)argc, (void)argv;
	puts("kvm tool " LKVM_VERSION);
	return 0;
}

int main(int argc, char **argv)
{
	const char *name;
	int status;

	title_prepare(argc, argv);
	name = argc > 1 ? argv[1] : "help";
	/* Otherwise the next file to be opened would take the closed stream's place. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			fd_silence(fd);
	if (!strcmp(name, "--version"))
		name = "version";
	if (!strcmp(name, "-h") || !strcmp(name, "--help"))
		name = "help";
	status = dispatch(name, argc - 1, argv + 1);
	if (fflush(stdout) != 0 || ferror(stdout))
		die(EXIT_FATAL, "cannot write to stdout: %s", strerror(errno));
	return status;
}
