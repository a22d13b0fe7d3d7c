/*
 * Runs one command of an image's build, and hands back what it changed. The builder's build_vm.py starts it,
 * under init, as
 *
 *   build-step NUMBER FOLDER PROGRAM [ARGUMENT...]
 *
 * The command's root is an overlay: the image at the bottom, then the changes of each step below NUMBER, and
 * its own on top.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "command.h"
#include "layer.h"
#include "lookups.h"

#define BASE_DISK "/dev/vda"    /* holds image/, and inputs/ for the command to read */
#define SCRATCH_DISK "/dev/vdb" /* holds a folder of changes for each step */
#define LAYER_DISK "/dev/vdc"   /* gets this step's changes, as a tar archive */
#define REPORT_DISK "/dev/vdd"  /* gets a byte for each watched path, and then REPORT_END */
#define WATCHED_PATHS "/watched"
#define REPORT_END '.'

#define ROOT "/step"

static void mount_on(const char *source, const char *path, const char *type, unsigned long flags,
                     const char *options)
{
	mkdir(path, 0755);
	check(mount(source, path, type, flags, options), "mount", path);
}

/* With these features off, the top folder alone describes the changes. */
static void mount_overlay(const char *number)
{
	char *options;
	size_t size;
	FILE *text = open_memstream(&options, &size);
	struct stat image;

	check(text ? 0 : -1, "mount", ROOT);
	fprintf(text, "redirect_dir=off,metacopy=off,index=off,workdir=work,upperdir=%s,lowerdir=", number);
	for (long below = strtol(number, NULL, 10) - 1; below > 0; below--)
		fprintf(text, "%ld:", below);
	fputs("/base/image", text);
	check(fclose(text), "mount", ROOT);

	check(stat("/base/image", &image), "read", "the image");
	mkdir("work", 0700);
	check(mkdir(number, image.st_mode & ALLPERMS), "make the folder of step", number);
	mount_on("overlay", ROOT, "overlay", 0, options);
	free(options);
}

static void mount_root(const char *number)
{
	mount_on(BASE_DISK, "/base", "ext4", MS_RDONLY, NULL);
	mount_on(SCRATCH_DISK, "/scratch", "ext4", 0, "noinit_itable");
	check(chdir("/scratch"), "enter", "/scratch");
	mount_overlay(number);
	mount_on("/base/inputs", "/dev/inputs", NULL, MS_BIND, NULL);
	mount_on("/dev", ROOT "/dev", NULL, MS_BIND | MS_REC, NULL);
	mount_on("/proc", ROOT "/proc", NULL, MS_BIND | MS_REC, NULL);
	mount_on("/sys", ROOT "/sys", NULL, MS_BIND | MS_REC, NULL);
	check(mount("/etc/resolv.conf", ROOT "/etc/resolv.conf", NULL, MS_BIND, NULL), "mount",
	      "/etc/resolv.conf");
}

static FILE *open_file(const char *path, const char *mode)
{
	FILE *file = fopen(path, mode);

	check(file ? 0 : -1, "open", path);
	return file;
}

static void finish_disk(FILE *disk, const char *what)
{
	check(fflush(disk) || ferror(disk) || fsync(fileno(disk)) || fclose(disk) ? -1 : 0, "write", what);
}

int main(int argc, char **argv)
{
	FILE *watched, *layer, *report;
	int status;

	if (argc < 4)
		errx(STATUS_STEP_BROKEN, "only lkvm image build starts this program");
	watched = open_file(WATCHED_PATHS, "re");
	lookups_begin(watched);
	mount_root(argv[1]);
	status = command_run(ROOT, argv[2], argv + 3);
	if (status != 0)
		return status;

	report = open_file(REPORT_DISK, "we");
	lookups_report(watched, "/base/image", report);
	layer = open_file(LAYER_DISK, "we");
	layer_write(argv[1], layer);
	finish_disk(layer, "the step's changes");
	sync();
	fputc(REPORT_END, report);
	finish_disk(report, "the step's report");
	return 0;
}
