#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "requests.h"

struct walk {
	int client;
	char *buffer;
	char path[PATH_MAX];
	size_t top_size;
};

static void send_or_end(const struct walk *walk, uint32_t type, size_t size)
{
	if (!frame_send(walk->client, type, walk->buffer, size))
		_exit(1);
}

static void send_entry(const struct walk *walk, const struct stat *status)
{
	const struct agent_entry entry = { status->st_mode, status->st_mtim.tv_nsec, status->st_mtim.tv_sec };
	const char *below = walk->path + walk->top_size;
	char *end = stpcpy(mempcpy(walk->buffer, &entry, sizeof(entry)), below + (*below == '/'));

	if (S_ISLNK(status->st_mode)) {
		ssize_t size = readlink(walk->path, end + 1, PATH_MAX);

		if (size < 0)
			worker_fail(walk->client, errno, "cannot read the link %s", walk->path);
		end += 1 + size;
	}
	send_or_end(walk, AGENT_ENTRY, end - walk->buffer);
}

static void send_file(const struct walk *walk, const struct stat *status)
{
	int fd = open(walk->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	ssize_t size = -1;

	if (fd >= 0) {
		send_entry(walk, status);
		while ((size = read(fd, walk->buffer, CHUNK_SIZE)) > 0)
			send_or_end(walk, AGENT_DATA, size);
	}
	if (size < 0)
		worker_fail(walk->client, errno, "cannot read %s", walk->path);
	close(fd);
}

static int is_child(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Sockets, pipes and devices are left out, and so is what vanishes meanwhile. PATH_MAX bounds the depth. */
static void send_tree(struct walk *walk, const struct stat *status) // NOLINT(misc-no-recursion)
{
	const size_t size = strlen(walk->path), room = sizeof(walk->path) - size;
	struct dirent **children;
	int count;

	if (S_ISREG(status->st_mode))
		send_file(walk, status);
	if (S_ISLNK(status->st_mode) || S_ISDIR(status->st_mode))
		send_entry(walk, status);
	if (!S_ISDIR(status->st_mode))
		return;
	count = scandir(walk->path, &children, is_child, alphasort);
	if (count < 0)
		worker_fail(walk->client, errno, "cannot list %s", walk->path);
	for (int i = 0; i < count; i++) {
		struct stat child;

		if ((size_t)snprintf(walk->path + size, room, "/%s", children[i]->d_name) >= room)
			worker_fail(walk->client, ENAMETOOLONG, "cannot read %s", walk->path);
		free(children[i]);
		if (lstat(walk->path, &child) == 0)
			send_tree(walk, &child);
		else if (errno != ENOENT)
			worker_fail(walk->client, errno, "cannot read %s", walk->path);
	}
	free(children);
}

void serve_get(int client, struct frame *request)
{
	struct walk walk = { .client = client, .buffer = request->bytes, .top_size = request->header.size };
	struct stat status;

	if (strlen(request->bytes) != walk.top_size)
		worker_fail(client, EINVAL, "the path holds a NUL");
	if (stat(request->bytes, &status) < 0)
		worker_fail(client, errno, "cannot read %s", request->bytes);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		worker_fail(client, EINVAL, "%s is neither a file nor a folder", request->bytes);
	snprintf(walk.path, sizeof(walk.path), "%.*s", PATH_MAX - 1, request->bytes);
	send_tree(&walk, &status);
	frame_send_done(client, 0);
}
