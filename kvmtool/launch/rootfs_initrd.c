#include "launch/rootfs_initrd.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/installed.h"
#include "base/util.h"
#include "launch/rootfs_skeleton.h"
#include "protocol/rootfs_abi.h"

#define SEARCH_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:" RUN_TOOLS
#define FILE_MAX_MIB 16

static void align(FILE *archive)
{
	fwrite("\0\0", 1, -ftell(archive) & 3, archive);
}

/* In cpio's newc format. With one link each, entries need no inode numbers. */
static void add(FILE *archive, const char *name, mode_t mode, const void *bytes, size_t size)
{
	fprintf(archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x%s%c", 0, mode, 0, 1, 0, size, 0,
	        strlen(name) + 1, 0, name, 0);
	align(archive);
	fwrite(bytes, 1, size, archive);
	align(archive);
}

static void add_link(FILE *archive, const char *name, const char *target)
{
	add(archive, name, S_IFLNK | 0777, target, strlen(target));
}

static int add_host_file(FILE *archive, const char *name, const char *path, struct error *error)
{
	const size_t limit = FILE_MAX_MIB * MIB;
	FILE *file = fopen(path, "re");
	char *bytes = file ? malloc(limit + 1) : NULL;
	size_t size = bytes ? fread(bytes, 1, limit + 1, file) : 0;
	int result = 0;

	if (!bytes || ferror(file))
		result = fail(error, "cannot read %s: %s; check the path", path, strerror(errno));
	else if (size > limit)
		result = fail(error, "%s is over %d MiB; have a shorter script run it", path, FILE_MAX_MIB);
	else
		add(archive, name, S_IFREG | 0755, bytes, size);
	free(bytes);
	if (file)
		fclose(file);
	return result;
}

static void put_record(FILE *records, const char *start, const char *text)
{
	fprintf(records, "%s%s%c", start, text, 0);
}

/* Records where the guest finds a host path, or `otherwise` if the host has no such thing of that type. */
static void put_host_path(FILE *records, const char *key, const char *path, mode_t type,
                          const char *otherwise)
{
	char real[PATH_MAX];
	struct stat file;

	if (realpath(path, real) && stat(real, &file) == 0 && (file.st_mode & S_IFMT) == type)
		fprintf(records, "%s" HOST_FOLDER "%s%c", key, real, 0);
	else
		put_record(records, key, otherwise);
}

static const char *kind_of_input(void)
{
	struct stat input, null;

	if (isatty(STDIN_FILENO))
		return INPUT_TERMINAL;
	if (fstat(STDIN_FILENO, &input) == 0 && stat("/dev/null", &null) == 0 && S_ISCHR(input.st_mode) &&
	    input.st_rdev == null.st_rdev)
		return INPUT_NONE;
	return INPUT_STREAM;
}

/* A VM that stays in the background is used through lkvm console, whatever our own input is. */
static void put_arguments(FILE *records, const struct run_settings *settings)
{
	char *const script[] = { "/bin/sh", RUN_SCRIPT, NULL };
	bool has_job = settings->command || settings->sandbox_script;

	put_record(records, "arg=", RUN_STARTER);
	put_record(records, "arg=", has_job && !settings->boot.daemon ? kind_of_input() : INPUT_TERMINAL);
	put_host_path(records, "arg=", has_job ? "." : "", S_IFDIR, GUEST_HOME);
	put_record(records, "agent=", RUN_STARTER);
	put_record(records, "agent=", START_AGENT);
	put_host_path(records, "agent=", has_job ? "." : "", S_IFDIR, GUEST_HOME);
	if (!has_job) {
		put_record(records, "option=", "default-shell");
		return;
	}
	put_host_path(records, "arg=", settings->command ? settings->command[0] : "", S_IFREG, "");
	for (char *const *word = settings->command ? settings->command : script; *word; word++)
		put_record(records, "arg=", *word);
}

static int add_command(FILE *archive, const struct run_settings *settings, struct error *error)
{
	char *bytes = NULL;
	size_t size = 0;
	FILE *records = open_memstream(&bytes, &size);

	if (!records)
		return fail_errno(error, "cannot store the command");
	put_arguments(records, settings);
	put_record(records, "env=", "PATH=" SEARCH_PATH);
	put_record(records, "env=", "HOME=" GUEST_HOME);
	put_record(records, "env=", "TERM=linux");
	put_record(records, "option=", "tmp-in-ram");
	put_record(records, "option=", "keep-resolv.conf");
	put_record(records, "option=", "keep-hostname");
	put_record(records, "cwd=", "/");
	if (fclose(records) != 0)
		return fail_errno(error, "cannot store the command");
	add(archive, RUN_COMMAND, S_IFREG | 0644, bytes, size);
	free(bytes);
	return 0;
}

/* The command comes last, so that init notices if the guest had no room for everything. */
static int add_all(FILE *archive, const struct run_settings *settings, bool has_named_root,
                   struct error *error)
{
	char starter[PATH_MAX], init[PATH_MAX], installed[sizeof(HOST_FOLDER) + PATH_MAX];

	if (installed_path("guest/rootfs-init", starter, error) < 0 ||
	    installed_path("guest/init", init, error) < 0)
		return -1;
	for (const struct skeleton_entry *entry = rootfs_skeleton; entry->path; entry++)
		add(archive, entry->path, entry->mode, entry->text, strlen(entry->text));
	add_link(archive, "/init", RUN_STARTER);
	snprintf(installed, sizeof(installed), HOST_FOLDER "%s", dirname(init));
	add_link(archive, RUN_INSTALLED, installed);
	if (has_named_root)
		add(archive, RUN_HAS_ROOT, S_IFREG | 0644, "", 0);
	if (add_host_file(archive, RUN_STARTER, starter, error) < 0 ||
	    (settings->sandbox_script &&
	     add_host_file(archive, RUN_SCRIPT, settings->sandbox_script, error) < 0) ||
	    add_command(archive, settings, error) < 0)
		return -1;
	add(archive, "TRAILER!!!", 0, "", 0);
	return fflush(archive) != 0 || ferror(archive) ? fail_errno(error, "cannot write the initrd") : 0;
}

/* The descriptor stays open, until starting the VM closes all that it does not need. */
const char *rootfs_initrd_make(const struct run_settings *settings, bool has_named_root, struct error *error)
{
	int fd = memfd_create("initrd", MFD_CLOEXEC), result;
	FILE *archive;
	char *path;

	if (fd < 0 || asprintf(&path, "/proc/self/fd/%d", fd) < 0) {
		error_set_errno(error, "cannot make the initrd");
		return NULL;
	}
	archive = fopen(path, "we");
	result = archive ? add_all(archive, settings, has_named_root, error)
	                 : fail_errno(error, "cannot make the initrd");
	if (archive)
		fclose(archive);
	if (result == 0)
		return path;
	free(path);
	return NULL;
}
