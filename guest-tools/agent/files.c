/* The requests that describe, make and remove files without copying their bytes. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../system/parameters.h"
#include "owner.h"
#include "requests.h"

enum { FOLDER_MODE = 0755 };

/* Returns what follows `key` in the record that starts with it, or NULL. The path is not a record. */
static const char *option(struct frame *request, const char *key)
{
	char *const end = request->bytes + request->header.size;
	const char *value = NULL;

	for (char *record = request->bytes; !value && (record += strlen(record) + 1) < end;)
		value = after_prefix(record, key);
	return value;
}

static void send_status(int client, struct frame *request)
{
	const char *path = request->bytes;
	struct stat file;

	if (fstatat(AT_FDCWD, path, &file, option(request, "follow=") ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
		worker_fail(client, errno, "cannot find %s", path);
	frame_send(client, AGENT_DATA,
	           &(struct agent_file){ { file.st_mode, file.st_mtim.tv_nsec, file.st_mtim.tv_sec },
	                                 file.st_size,
	                                 file.st_uid,
	                                 file.st_gid },
	           sizeof(struct agent_file));
}

static bool is_child(const char *name)
{
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static void send_names(int client, const char *path)
{
	static char names[CHUNK_SIZE];
	DIR *folder = opendir(path);
	const struct dirent *entry;
	char *end = names;

	while (folder && (errno = 0, entry = readdir(folder))) {
		if (!is_child(entry->d_name))
			continue;
		end = stpcpy(end, entry->d_name) + 1;
		if (end + sizeof(entry->d_name) > names + sizeof(names)) {
			if (!frame_send(client, AGENT_DATA, names, end - names))
				_exit(1);
			end = names;
		}
	}
	if (!folder || errno)
		worker_fail(client, errno, "cannot list %s", path);
	closedir(folder);
	frame_send(client, AGENT_DATA, names, end - names);
}

/*
 * Trying the entry itself first has the kernel refuse the root and mount points before anything in them is
 * lost. No link is followed. The limit on descriptors bounds the depth.
 */
static int remove_at(int parent, const char *name, bool recursive) // NOLINT(misc-no-recursion)
{
	const struct dirent *entry;
	DIR *folder;
	int fd, code = 0;

	if (unlinkat(parent, name, 0) == 0 || (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0))
		return 0;
	if (errno != ENOTEMPTY || !recursive)
		return errno;
	fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	folder = fd < 0 ? NULL : fdopendir(fd);
	if (!folder)
		return errno;
	while ((!code || code == ENOENT) && (entry = readdir(folder)))
		if (is_child(entry->d_name))
			code = remove_at(fd, entry->d_name, true);
	closedir(folder);
	return code && code != ENOENT ? code : remove_at(parent, name, false);
}

static void remove_path(int client, struct frame *request)
{
	char *const path = request->bytes;
	const bool recursive = option(request, "recursive=");
	const char *last;
	int code;

	for (size_t size = strlen(path); size > 1 && path[size - 1] == '/'; size--)
		path[size - 1] = '\0';
	last = strrchr(path, '/');
	code = is_child(last ? last + 1 : path) ? remove_at(AT_FDCWD, path, recursive) : EINVAL;
	if (code)
		worker_fail(client, code, "cannot remove %s", path);
}

/* The mode is exact, whatever the agent's umask. */
static void make_folder(int client, const char *path, mode_t mode, const struct owner *owner, bool may_exist)
{
	struct stat file;
	int code;

	if (mkdir(path, mode) == 0 && chown(path, owner->user, owner->group) == 0 && chmod(path, mode) == 0)
		return;
	code = errno;
	if (!may_exist || stat(path, &file) < 0 || !S_ISDIR(file.st_mode))
		worker_fail(client, code, "cannot make the folder %s", path);
}

static void make_folders(int client, struct frame *request)
{
	const char *user = option(request, "user="), *mode = option(request, "mode=");
	const bool parents = option(request, "parents="), may_exist = option(request, "exist_ok=");
	const struct owner owner = owner_find(client, user);
	char *const path = request->bytes;

	for (char *at = path; parents && *at; at++) {
		if (at == path || *at != '/' || !at[strspn(at, "/")])
			continue;
		*at = '\0';
		make_folder(client, path, FOLDER_MODE, &owner, true);
		*at = '/';
	}
	make_folder(client, path, mode ? strtoul(mode, NULL, 8) & ALLPERMS : FOLDER_MODE, &owner, may_exist);
}

void serve_file(int client, struct frame *request)
{
	if (request->header.type == AGENT_STAT)
		send_status(client, request);
	else if (request->header.type == AGENT_LIST)
		send_names(client, request->bytes);
	else if (request->header.type == AGENT_REMOVE)
		remove_path(client, request);
	else
		make_folders(client, request);
	frame_send_done(client, 0);
}
