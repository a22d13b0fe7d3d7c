#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "launch/launch.h"
#include "monitor/saved/restoring.h"

static struct input open_input(const char *path)
{
	bool is_stdin = !strcmp(path, "-");
	int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
	                  : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		die(EXIT_FATAL, "cannot open %s: %s; name a file that lkvm save wrote", path,
		    strerror(errno));
	if (isatty(fd))
		die(EXIT_FATAL, "%s is a terminal; name a saved file, or pipe one in",
		    is_stdin ? "stdin" : path);
	return (struct input){ fd, is_stdin ? "stdin" : path, -1 };
}

static bool is_live(int home, const char *name)
{
	struct record record;
	struct error ignored;
	int fd = record_open(home, name, &record, &ignored);
	bool live = fd >= 0 && !record.ending.at;

	fd_close(&fd);
	return live;
}

static void open_saved_vm(struct run_settings *settings, const char *path)
{
	struct boot_config *boot = &settings->boot;
	struct restoring *restoring = boot->restoring;
	struct grants grants = { .options = &settings->devices };
	struct input input = open_input(path);
	int home = open_home_or_die();
	struct error error;

	signal(SIGXFSZ, SIG_IGN);
	if (restoring_open(restoring, &input, home, &grants, &boot->virtio, &error) < 0)
		die_of(&error);
	if (restoring->is_stream && !boot->name && !is_live(home, restoring->name))
		boot->name = restoring->name;
	close(home);
	/* It is this process that reads what follows the VM in a stream. */
	if (restoring->is_stream)
		dup2(input.fd, STDIN_FILENO);
	else if (!strcmp(path, "-"))
		fd_silence(STDIN_FILENO);
	fd_list_add(&boot->restoring_fds, restoring->file.fd);
	fd_list_add(&boot->restoring_fds, restoring->stream.input.fd);
	fd_list_add(&boot->restoring_fds, restoring->stream.answers);
	boot->cpus = restoring->plan.cpus;
	boot->ram.size = restoring->plan.ram_size;
	boot->daemon |= restoring->is_stream || restoring->as_template;
}

int command_restore(int argc, char **argv)
{
	struct restoring restoring = { 0 };
	struct run_settings settings;
	const char *path = NULL;
	char banner[PATH_MAX + 16];
	struct error error;
	const struct flag before_devices[] = {
		{ 0, "name", "NAME",
		  "the VM's name (default guest-PID, or a migrating VM's own if that is free)",
		  .text = &settings.boot.name },
		{ 0, "daemon", NULL, "print the name and return once the guest runs",
		  .on = &settings.boot.daemon },
		{ 0, "template", NULL, "make a template, and never run the guest",
		  .on = &restoring.as_template },
		{ 0, "verify", NULL, "read all of the file, even if it was found whole before",
		  .on = &restoring.verify_afresh },
	};
	const struct flag after_devices[] = {
		FAMILY_FLAGS(&settings),
		{ 0, "m", "N", NULL, 0, CLONES_MAX, .integer = &settings.max_clones },
		{ 0 },
	};
	struct flag flags[FLAGS_MAX], *end = mempcpy(flags, before_devices, sizeof(before_devices));
	const struct syntax syntax = { "restore", "FILE|- [FLAGS]", flags, &path };

	memcpy(device_flags_list(end, &settings.devices, true), after_devices, sizeof(after_devices));
	family_flags_begin(&settings);
	options_parse(&syntax, argc, argv);
	family_flags_finish(&settings, &syntax);
	if (!path)
		usage_error(&syntax, "name a saved file, or - for stdin");
	if (settings.boot.name && name_check(settings.boot.name, &error) < 0)
		die_of(&error);
	settings.boot.restoring = &restoring;
	settings.boot.verbosity = DIAG_INFO;
	settings.boot.image.kernel = settings.boot.image.initrd = -1;
	open_saved_vm(&settings, path);
	snprintf(banner, sizeof(banner), "restore %s", path);
	return launch(&settings, banner);
}
