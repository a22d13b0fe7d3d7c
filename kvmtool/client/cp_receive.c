/*
 * The guest chooses every path here. So the kernel resolves each folder beneath the destination with no link
 * followed, and the last name is only ever made or replaced, never opened.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "client/cp.h"
#include "storage/image.h"

/* A folder that we made. It gets its mode and time once it is full. */
struct open_folder {
	size_t length; /* of its path, with which `receiver.folder_path` starts */
	struct agent_entry entry;
};

struct receiver {
	const struct agent *agent;
	const struct destination *destination;
	struct error *error;
	mode_t allowed;
	char draft[32]; /* what a file or link is called until it is whole */
	int top;        /* the top folder, once it has come */

	struct agent_entry entry;
	char path[PATH_MAX];
	struct agent_message message;

	char folder_path[PATH_MAX];
	struct open_folder folders[PATH_MAX / 2 + 1];
	size_t depth;
};

static int fail_to_write(const struct receiver *receiver, const char *path)
{
	return fail_errno(receiver->error, "cannot write %s%s%s", receiver->destination->shown,
	                  *path ? "/" : "", path);
}

static int refuse(const struct receiver *receiver, const char *why)
{
	return fail(receiver->error, "cannot write %.150s%s%.150s: %s", receiver->destination->shown,
	            *receiver->path ? "/" : "", receiver->path, why);
}

static int open_beneath(int folder, const char *path, int flags)
{
	struct open_how how = { .flags = flags | O_DIRECTORY | O_CLOEXEC,
		                .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, folder, *path ? path : ".", &how, sizeof(how));
}

static int next_message(struct receiver *receiver)
{
	return agent_receive(receiver->agent, &receiver->message, receiver->error);
}

/* File systems that have no modes or times refuse, and the copy is none the worse. */
static void set_attributes(const struct receiver *receiver, int fd, const struct agent_entry *entry)
{
	const struct timespec times[] = { { 0, UTIME_OMIT }, { entry->modified, entry->modified_ns } };

	fchmod(fd, entry->mode & receiver->allowed);
	futimens(fd, times);
}

/* Finishes the folders that do not hold `path`, or all of them if it is NULL. */
static void leave_folders(struct receiver *receiver, const char *path)
{
	for (; receiver->depth; receiver->depth--) {
		const struct open_folder *folder = &receiver->folders[receiver->depth - 1];
		size_t length = folder->length;
		int fd;

		if (path &&
		    (!length || (!strncmp(path, receiver->folder_path, length) && path[length] == '/')))
			return;
		receiver->folder_path[length] = '\0';
		fd = open_beneath(receiver->top, receiver->folder_path, O_RDONLY);
		if (fd >= 0)
			set_attributes(receiver, fd, &folder->entry);
		fd_close(&fd);
	}
}

static int make_folder(struct receiver *receiver, int parent, const char *name, bool exists)
{
	if (!exists && mkdirat(parent, name, S_IRWXU) < 0)
		return fail_to_write(receiver, receiver->path);
	if (receiver->top < 0 && (receiver->top = open_beneath(parent, name, O_PATH)) < 0)
		return fail_to_write(receiver, receiver->path);
	if (!exists) {
		copy_text(receiver->folder_path, receiver->path);
		receiver->folders[receiver->depth++] =
			(struct open_folder){ strlen(receiver->path), receiver->entry };
	}
	return next_message(receiver);
}

static int put_draft_in_place(const struct receiver *receiver, int parent, const char *name)
{
	return renameat(parent, receiver->draft, parent, name) < 0 ? fail_to_write(receiver, receiver->path)
	                                                           : 0;
}

static int make_link(struct receiver *receiver, int parent, const char *name)
{
	const char *target =
		receiver->message.bytes + sizeof(struct agent_entry) + strlen(receiver->path) + 1;

	if (symlinkat(target, parent, receiver->draft) < 0)
		return fail_to_write(receiver, receiver->path);
	return put_draft_in_place(receiver, parent, name) < 0 ? -1 : next_message(receiver);
}

/* A file is whole only if something other than an error follows its bytes. */
static int fill_file(struct receiver *receiver, int fd)
{
	const struct agent_message *message = &receiver->message;

	while (next_message(receiver) == 0) {
		if (message->type == AGENT_ENTRY || message->type == AGENT_DONE)
			return 0;
		if (message->type != AGENT_DATA)
			return agent_reject(receiver->agent, message, receiver->error);
		for (ssize_t done = 0, count; done < message->size; done += count)
			if ((count = write(fd, message->bytes + done, message->size - done)) < 0)
				return fail_to_write(receiver, receiver->path);
	}
	return -1;
}

/* Where the file system allows, the file has no name until it is whole, so not even SIGKILL leaves a part. */
static int make_file(struct receiver *receiver, int parent, const char *name)
{
	int fd = openat(parent, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600), result;
	bool unnamed = fd >= 0;
	char self[32];

	if (!unnamed)
		fd = openat(parent, receiver->draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_to_write(receiver, receiver->path);
	result = fill_file(receiver, fd);
	set_attributes(receiver, fd, &receiver->entry);
	snprintf(self, sizeof(self), "/proc/self/fd/%d", fd);
	if (result == 0 && unnamed && linkat(AT_FDCWD, self, parent, receiver->draft, AT_SYMLINK_FOLLOW) < 0)
		result = fail_to_write(receiver, receiver->path);
	if (close(fd) < 0 && result == 0)
		result = fail_to_write(receiver, receiver->path);
	return result < 0 ? -1 : put_draft_in_place(receiver, parent, name);
}

/* Makes the entry, and receives the message that follows it and its bytes. */
static int make(struct receiver *receiver, int parent, const char *name)
{
	mode_t mode = receiver->entry.mode;
	struct stat old;
	bool exists = fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;

	if (S_ISDIR(mode) && exists && !S_ISDIR(old.st_mode))
		return refuse(receiver, "a file or link is in the way of a folder; move it");
	if (S_ISDIR(mode))
		return make_folder(receiver, parent, name, exists);
	if (exists && !S_ISREG(old.st_mode) && !S_ISLNK(old.st_mode))
		return refuse(receiver, "a folder or special file is in the way; move it");
	if (exists && image_check_replaceable(parent, name, name, receiver->error) < 0)
		return refuse(receiver, "it is in use by a VM; stop that VM and its clones");
	if ((S_ISLNK(mode) ? make_link : make_file)(receiver, parent, name) == 0)
		return 0;
	unlinkat(parent, receiver->draft, 0);
	return -1;
}

static bool is_plain_path(const char *path)
{
	for (;; path++) {
		size_t length = strcspn(path, "/");

		if (length <= 2 && strspn(path, ".") == length)
			return false;
		path += length;
		if (!*path)
			return true;
	}
}

/* The top is never a link, since the agent follows that one. */
static int parse_entry(struct receiver *receiver, bool is_top)
{
	const struct agent_message *message = &receiver->message;
	const char *path = message->bytes + sizeof(receiver->entry), *end = message->bytes + message->size;
	const char *path_end;
	mode_t mode;

	if (message->type != AGENT_ENTRY || message->size < sizeof(receiver->entry))
		return agent_reject(receiver->agent, message, receiver->error);
	memcpy(&receiver->entry, message->bytes, sizeof(receiver->entry));
	mode = receiver->entry.mode;
	path_end = strchr(path, '\0');
	if (path_end - path >= PATH_MAX)
		return fail(receiver->error, "'%s' sent a path of over %d bytes; copy the tree in parts",
		            receiver->agent->name, PATH_MAX - 1);
	if (is_top ? *path != '\0' : receiver->top < 0 || !is_plain_path(path))
		return fail(receiver->error,
		            "'%s' sent the path '%.200s', which is not inside the destination",
		            receiver->agent->name, path);
	if (S_ISLNK(mode) ? is_top || path_end == end : (!S_ISREG(mode) && !S_ISDIR(mode)) || path_end != end)
		return agent_reject(receiver->agent, message, receiver->error);
	copy_text(receiver->path, path);
	return 0;
}

static int take_top(struct receiver *receiver)
{
	const struct destination *destination = receiver->destination;

	if (next_message(receiver) < 0 || parse_entry(receiver, true) < 0)
		return -1;
	if (destination->needs_folder && !S_ISDIR(receiver->entry.mode))
		return refuse(receiver, "there is no such folder; make it, or leave out the slash");
	return make(receiver, destination->folder, destination->name);
}

static int take_entry(struct receiver *receiver)
{
	char folder[PATH_MAX];
	const char *slash;
	int parent, result;

	if (parse_entry(receiver, false) < 0)
		return -1;
	leave_folders(receiver, receiver->path);
	slash = strrchr(receiver->path, '/');
	snprintf(folder, sizeof(folder), "%.*s", slash ? (int)(slash - receiver->path) : 0, receiver->path);
	parent = open_beneath(receiver->top, folder, O_PATH);
	if (parent < 0 && errno == ELOOP)
		return refuse(receiver, "the way there is through a symbolic link");
	if (parent < 0)
		return fail_to_write(receiver, receiver->path);
	result = make(receiver, parent, slash ? slash + 1 : receiver->path);
	close(parent);
	return result;
}

int cp_receive(const struct agent *agent, const struct destination *destination, struct error *error)
{
	struct receiver receiver = { .agent = agent, .destination = destination, .error = error, .top = -1 };
	mode_t mask = umask(0);
	uint64_t random;
	int result;

	umask(mask);
	receiver.allowed = COPIED_PERMISSIONS & ~mask;
	if (getrandom(&random, sizeof(random), 0) < 0)
		return fail_errno(error, "cannot make a temporary name");
	snprintf(receiver.draft, sizeof(receiver.draft), ".lkvm-cp-%016" PRIx64, random);
	result = take_top(&receiver);
	while (result == 0 && receiver.message.type != AGENT_DONE)
		result = take_entry(&receiver);
	leave_folders(&receiver, NULL);
	fd_close(&receiver.top);
	return result;
}
