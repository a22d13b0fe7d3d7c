#include "launch/rootfs.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices/share/share.h"
#include "family/home.h"
#include "launch/rootfs_initrd.h"
#include "protocol/rootfs_abi.h"

enum root_kind { ROOT_NONE, ROOT_FOLDER, ROOT_NAMED, ROOT_PRIVATE };
enum { NOTES_SIZE = 4096 };

struct root {
	enum root_kind kind;
	char path[PATH_MAX];
	const char *options; /* from the comma on */
};

/* What lies at the path comes before a root of that name. */
static struct root classify(const char *spec)
{
	const char *home = getenv("HOME");
	int length = (int)strcspn(spec, ",");
	struct root root = { .options = spec + length };
	struct error ignored;
	struct stat file;

	if (snprintf(root.path, sizeof(root.path), "%.*s", length, spec) >= PATH_MAX)
		return root;
	if (stat(root.path, &file) == 0)
		root.kind = S_ISDIR(file.st_mode) ? ROOT_FOLDER : ROOT_NONE;
	else if (home && name_check(root.path, &ignored) == 0 &&
	         snprintf(root.path, sizeof(root.path), "%s/.lkvm/%.*s", home, length, spec) < PATH_MAX &&
	         stat(root.path, &file) == 0 && S_ISDIR(file.st_mode))
		root.kind = ROOT_NAMED;
	return root;
}

static int take_root(struct texts *disks, struct root *root, struct error *error)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < disks->count; i++) {
		struct root found = classify(disks->items[i]);

		if (found.kind == ROOT_NONE)
			disks->items[kept++] = disks->items[i];
		else if (root->kind != ROOT_NONE)
			return fail(error, "-d names two folders, and there is one root; share %s with --9p",
			            found.path);
		else if (*found.options && strcmp(found.options, ",ro") != 0)
			return fail(error, "a folder takes no '%s'; give -d DIR or -d DIR,ro", found.options);
		else
			*root = found;
	}
	disks->count = kept;
	return 0;
}

static bool has_linux_note(int fd)
{
	char notes[NOTES_SIZE];
	Elf64_Phdr segment;
	Elf64_Ehdr elf;
	ssize_t size;

	if (pread(fd, &elf, sizeof(elf), 0) != sizeof(elf) || memcmp(elf.e_ident, ELFMAG, SELFMAG) != 0)
		return false;
	for (uint64_t i = 0; i < elf.e_phnum; i++) {
		if (pread(fd, &segment, sizeof(segment), (off_t)(elf.e_phoff + i * sizeof(segment))) !=
		    sizeof(segment))
			return false;
		size = segment.p_type == PT_NOTE ? pread(fd, notes, sizeof(notes), (off_t)segment.p_offset)
		                                 : 0;
		if (size > 0 && memmem(notes, size, "Linux", sizeof("Linux")))
			return true;
	}
	return false;
}

/* A file that cannot be read counts as Linux, so that the complaint is about the file. */
static bool is_linux(const char *kernel)
{
	int fd = kernel ? open(kernel, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	char head[KERNEL_HEAD_SIZE] = "";
	bool found;

	if (fd < 0)
		return true;
	(void)!pread(fd, head, sizeof(head), 0);
	found = platform_kernel.is_linux(head) || has_linux_note(fd);
	close(fd);
	return found;
}

/* `word` ends in '=' to stand for any value. */
static bool has_parameter(const char *params, const char *word)
{
	size_t length = strlen(word);

	for (const char *at = params; at && (at = strstr(at, word)); at += length)
		if ((at == params || at[-1] == ' ') && (word[length - 1] == '=' || at[length] == ' '))
			return true;
	return false;
}

static bool has_no_image(const struct run_settings *settings)
{
	const struct boot_image *image = &settings->boot.image;

	return !device_option(&settings->devices, "disk")->texts.count && !image->initrd_path &&
	       !image->no_defaults && !has_parameter(image->params, "root=") && is_linux(image->kernel_path);
}

static int share_host(struct run_settings *settings, const struct root *root, bool has_job,
                      struct error *error)
{
	struct boot_config *boot = &settings->boot;

	if (boot->image.initrd_path)
		return fail(error, "a root made by lkvm setup brings its own initrd; leave out -i");
	if (has_parameter(boot->image.params, "--"))
		return fail(error, "-p cannot name this root's command; use lkvm sandbox -- COMMAND");
	if (share_add(&boot->virtio, "/", HOST_TAG, true, error) < 0)
		return -1;
	boot->image.initrd_path = rootfs_initrd_make(settings, root->kind == ROOT_NAMED, error);
	if (has_job)
		virtio_add_params(&boot->virtio, "quiet");
	/* Many sandboxes may use one root at once, and they need names of their own. */
	if (root->kind == ROOT_NAMED && !boot->name && !has_job)
		boot->name = strdup(strrchr(root->path, '/') + 1);
	return boot->image.initrd_path ? 1 : -1;
}

int rootfs_prepare(struct run_settings *settings, struct error *error)
{
	bool has_job = settings->command || settings->sandbox_script;
	struct virtio_bus *bus = &settings->boot.virtio;
	struct root root = { 0 };

	if (take_root(&device_option(&settings->devices, "disk")->texts, &root, error) < 0)
		return -1;
	if (root.kind == ROOT_NONE && has_no_image(settings))
		root.kind = ROOT_PRIVATE;
	if (has_job && root.kind != ROOT_NAMED && root.kind != ROOT_PRIVATE)
		return fail(error,
		            "a sandbox is Linux on the host's files; give -d a root made by lkvm setup, or "
		            "give no -d, -i, root= or --nodefaults");
	if (root.kind == ROOT_NONE)
		return 0;
	if (root.kind != ROOT_PRIVATE && share_add(bus, root.path, ROOT_TAG, *root.options, error) < 0)
		return -1;
	if (root.kind != ROOT_FOLDER)
		return share_host(settings, &root, has_job, error);
	virtio_add_params(bus, "root=" ROOT_TAG " %s rootfstype=9p rootflags=" MOUNT_OPTIONS,
	                  *root.options ? "ro" : "rw");
	return 1;
}
