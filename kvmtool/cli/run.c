#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/installed.h"
#include "base/util.h"
#include "cli/commands.h"
#include "cli/named_image.h"
#include "cli/run.h"
#include "launch/launch.h"

static const char *find_kernel(char path[PATH_MAX])
{
	const char *const hosts[] = { "vmlinuz", platform_kernel.name };
	struct utsname host;
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(platform_kernel.nearby); i++)
		if (access(platform_kernel.nearby[i], R_OK) == 0)
			return platform_kernel.nearby[i];
	if (installed_path(platform_kernel.installed, path, &error) == 0)
		return path;
	uname(&host);
	for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
		snprintf(path, PATH_MAX, "/boot/%s-%s", hosts[i], host.release);
		if (access(path, R_OK) == 0)
			return path;
	}
	die(EXIT_NO_KERNEL, "no kernel was found here, beside lkvm or in /boot; name one with -k");
}

/* Linux holds the archive while it unpacks it, into a tmpfs that may take half of the rest. */
static void fit_ram_to_initrd(struct boot_config *boot)
{
	struct stat file;

	if (fstat(boot->image.initrd, &file) == 0)
		boot->ram.size =
			MAX(boot->ram.size, roundup(3 * (uint64_t)file.st_size + 64 * MIB, 128 * MIB));
}

static int open_image(const char *path, const char *kind, char flag)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat file;

	if (fd < 0 && errno == EMFILE)
		die(EXIT_FATAL, "cannot open the %s %s; raise the limit on open files (ulimit -n)", kind,
		    path);
	if (fd < 0 || fstat(fd, &file) < 0)
		die(EXIT_FATAL, "cannot open the %s %s: %s; check the path given to -%c%s", kind, path,
		    strerror(errno), flag,
		    flag == 'i' && !strchr(path, '/') ? ", or see lkvm image list" : "");
	if (!S_ISREG(file.st_mode) || !file.st_size)
		die(EXIT_FATAL, "the %s %s is %s; give -%c a whole file", kind, path,
		    S_ISREG(file.st_mode) ? "empty" : "not a regular file", flag);
	return fd;
}

int run_vm(struct run_settings *settings)
{
	char default_kernel[PATH_MAX], named_image[NAMED_IMAGE_SIZE], banner[2 * PATH_MAX];
	struct boot_config *boot = &settings->boot;
	struct boot_image *image = &boot->image;
	struct error error;

	if (boot->daemon && settings->command)
		die(EXIT_USAGE,
		    "--daemon would lose the command's status; use lkvm run --daemon, then lkvm exec");
	named_image_resolve(settings, named_image);
	run_devices_create(settings);
	if (boot->name && name_check(boot->name, &error) < 0)
		die_of(&error);
	if (!image->kernel_path)
		image->kernel_path = find_kernel(default_kernel);
	image->kernel = open_image(image->kernel_path, "kernel", 'k');
	image->initrd = image->initrd_path ? open_image(image->initrd_path, "initrd", 'i') : -1;
	if (image->tree_dump_path &&
	    (image->tree_dump = open(image->tree_dump_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) <
	            0)
		die(EXIT_FATAL, "cannot write to %s: %s; check the path given to --dump-dtb",
		    image->tree_dump_path, strerror(errno));
	if (settings->ram_may_grow)
		fit_ram_to_initrd(boot);
	snprintf(banner, sizeof(banner), "run -k %s -m %" PRIu64 " -c %u", image->kernel_path,
	         boot->ram.size / MIB, boot->cpus);
	return launch(settings, banner);
}

int command_run(int argc, char **argv)
{
	struct run_settings settings;

	run_flags_parse(&settings, argc, argv);
	return run_vm(&settings);
}
