#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "identity.h"
#include "owner.h"
#include "requests.h"

enum { NS_PER_SECOND = 1000000000 };

/* A new folder gets its mode and time last, when nothing more will be made in it. */
struct folder {
	struct folder *previous;
	struct agent_entry entry;
	char path[];
};

struct upload {
	int client;
	char top[PATH_MAX];
	bool has_top;
	struct folder *folders;
	struct owner owner;

	/* The latest entry. It is made as `draft`, unless that is empty, and takes its place once it is
	 * whole. */
	struct agent_entry entry;
	char path[PATH_MAX], draft[PATH_MAX + 32];
	int file;
};

static _Noreturn void give_up(const struct upload *upload, int code, const char *what)
{
	if (*upload->draft)
		unlink(upload->draft);
	if (what)
		frame_send_error(upload->client, code, "%s %s", what, upload->path);
	_exit(1);
}

static void check(const struct upload *upload, bool succeeded)
{
	if (!succeeded)
		give_up(upload, errno, "cannot write");
}

static void join(struct upload *upload, const char *folder, const char *name)
{
	if (snprintf(upload->path, PATH_MAX, "%s%s%s", folder, *name ? "/" : "", name) >= PATH_MAX)
		give_up(upload, ENAMETOOLONG, "cannot write");
}

static bool stays_below(const char *path)
{
	for (;; path++) {
		size_t size = strcspn(path, "/");

		if (size <= 2 && strspn(path, ".") == size)
			return false;
		path += size;
		if (!*path)
			return true;
	}
}

/* The owner comes first, since a change of that clears the set-ID bits. */
static bool set_attributes(const struct upload *upload, const char *path, const struct agent_entry *entry)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
		                          { entry->modified, entry->modified_ns } };

	if (upload->owner.user != (uid_t)-1 && lchown(path, upload->owner.user, upload->owner.group) < 0)
		return false;
	if (S_ISLNK(entry->mode))
		return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) == 0;
	return chmod(path, entry->mode & ALLPERMS) == 0 && utimensat(AT_FDCWD, path, times, 0) == 0;
}

static void finish_entry(struct upload *upload)
{
	if (upload->file >= 0)
		check(upload, close(upload->file) == 0);
	upload->file = -1;
	if (*upload->draft)
		check(upload, set_attributes(upload, upload->draft, &upload->entry) &&
		                      rename(upload->draft, upload->path) == 0);
	*upload->draft = '\0';
}

/* The name is random because clones, whose process ids are alike, may share the folder. */
static int open_draft(struct upload *upload)
{
	const char *slash = strrchr(upload->path, '/');
	int fd;

	snprintf(upload->draft, sizeof(upload->draft), "%.*s.hyperfork-XXXXXX",
	         slash ? (int)(slash + 1 - upload->path) : 0, upload->path);
	fd = mkstemp(upload->draft);
	if (fd < 0)
		*upload->draft = '\0';
	return fd;
}

/* A device, a mount point or a file in /proc cannot be replaced, and so is written in place. */
static void begin_file(struct upload *upload)
{
	struct statx old;
	bool exists = statx(AT_FDCWD, upload->path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &old) == 0 &&
	              !S_ISLNK(old.stx_mode);

	if (!exists || (S_ISREG(old.stx_mode) && !(old.stx_attributes & STATX_ATTR_MOUNT_ROOT))) {
		upload->file = open_draft(upload);
		check(upload, upload->file >= 0 || (exists && errno != ENOSPC && errno != EDQUOT));
	}
	if (upload->file < 0)
		upload->file = open(upload->path, O_WRONLY | O_TRUNC | O_NOCTTY | O_NONBLOCK);
	else if (exists)
		(void)!fchown(upload->file, old.stx_uid, old.stx_gid);
	check(upload, upload->file >= 0);
}

static void begin_link(struct upload *upload, const char *target)
{
	upload->file = open_draft(upload);
	check(upload, upload->file >= 0 && unlink(upload->draft) == 0 && symlink(target, upload->draft) == 0);
	finish_entry(upload);
}

static bool is_folder(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static void begin_folder(struct upload *upload)
{
	size_t size = strlen(upload->path) + 1;
	struct folder *folder;

	if (is_folder(upload->path))
		return;
	check(upload, mkdir(upload->path, (upload->entry.mode & ACCESSPERMS) | S_IRWXU) == 0);
	folder = malloc(sizeof(*folder) + size);
	check(upload, folder);
	*folder = (struct folder){ upload->folders, upload->entry };
	memcpy(folder->path, upload->path, size);
	upload->folders = folder;
}

static void begin_entry(struct upload *upload, const struct frame *frame)
{
	const char *below = frame->bytes + sizeof(upload->entry), *end = frame->bytes + frame->header.size;
	const struct agent_entry *entry = &upload->entry;
	char followed[PATH_MAX];

	if (frame->header.size < sizeof(*entry))
		give_up(upload, EPROTO, "an entry is cut short after");
	memcpy(&upload->entry, frame->bytes, sizeof(*entry));
	join(upload, upload->top, below);
	if (upload->has_top ? !stays_below(below) : *below)
		give_up(upload, EPROTO, "the top must come first, and all else be below it, unlike");
	if (S_ISLNK(entry->mode) != (below + strlen(below) < end) || entry->modified_ns >= NS_PER_SECOND)
		give_up(upload, EPROTO, "a malformed entry came for");
	if (!upload->has_top && S_ISREG(entry->mode) && realpath(upload->top, followed))
		join(upload, followed, "");
	upload->has_top = true;
	if (S_ISREG(entry->mode))
		begin_file(upload);
	else if (S_ISDIR(entry->mode))
		begin_folder(upload);
	else if (S_ISLNK(entry->mode))
		begin_link(upload, below + strlen(below) + 1);
	else
		give_up(upload, EINVAL, "only files, folders and links can be copied, unlike");
}

static void finish_folders(struct upload *upload)
{
	for (struct folder *folder; (folder = upload->folders); free(folder)) {
		upload->folders = folder->previous;
		join(upload, folder->path, "");
		check(upload, set_attributes(upload, folder->path, &folder->entry));
	}
}

/* Returns the rest of the request. */
static const char *choose_owner(struct upload *upload, const struct frame *request)
{
	const char *spec = request->header.type == AGENT_PUT_AS ? request->bytes : NULL;

	upload->owner = owner_find(upload->client, spec);
	if (spec && strlen(spec) == request->header.size)
		worker_fail(upload->client, EINVAL, "no path follows the owner");
	return spec ? spec + strlen(spec) + 1 : request->bytes;
}

static void choose_top(struct upload *upload, const struct frame *request)
{
	const char *path = choose_owner(upload, request), *name = path + strlen(path) + 1;

	if (!*path || name > request->bytes + request->header.size ||
	    (*name && (strchr(name, '/') || !stays_below(name))))
		worker_fail(upload->client, EINVAL, "a copy needs a path, a NUL and a plain name");
	join(upload, path, is_folder(path) ? name : "");
	memcpy(upload->top, upload->path, sizeof(upload->top));
}

/* In a clone, a draft in a shared folder is the one that the source is still writing. */
static _Noreturn void lose_client(struct upload *upload, const struct client *caller)
{
	struct statfs folder;

	if (identity_postdates(caller) && statfs(upload->draft, &folder) == 0 && folder.f_type == V9FS_MAGIC)
		*upload->draft = '\0';
	give_up(upload, 0, NULL);
}

void serve_put(const struct client *caller, struct frame *request)
{
	const int client = caller->fd;
	struct upload upload = { .client = client, .file = -1 };
	const struct agent_header *header = &request->header;

	choose_top(&upload, request);
	do {
		if (!frame_receive(client, request))
			lose_client(&upload, caller);
		if (header->type == AGENT_DATA && upload.file >= 0) {
			check(&upload, write_all(upload.file, request->bytes, header->size));
			continue;
		}
		if (header->type != AGENT_ENTRY && header->type != AGENT_DONE)
			give_up(&upload, EPROTO, "a frame is out of place in the copy to");
		finish_entry(&upload);
		if (header->type == AGENT_ENTRY)
			begin_entry(&upload, request);
	} while (header->type != AGENT_DONE);
	finish_folders(&upload);
	frame_send_done(client, 0);
}
