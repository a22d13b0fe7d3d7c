#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/diag.h"
#include "client/cp.h"

struct sender {
	const struct agent *agent;
	struct error *error;
	size_t top_length;
	struct agent_message message; /* also the buffer for what is sent */
};

static int receive_answer(struct sender *sender)
{
	uint32_t ignored;

	if (agent_receive(sender->agent, &sender->message, sender->error) < 0)
		return -1;
	return agent_result(sender->agent, &sender->message, &ignored, sender->error);
}

/* An agent that speaks before the end, or stops listening, has given up and says why. */
static int send_frame(struct sender *sender, enum agent_frame type, size_t size)
{
	if (poll(&(struct pollfd){ sender->agent->fd, POLLIN, 0 }, 1, 0) <= 0 &&
	    agent_send(sender->agent, type, sender->message.bytes, size, sender->error) == 0)
		return 0;
	if (agent_receive(sender->agent, &sender->message, sender->error) < 0)
		return -1;
	return agent_reject(sender->agent, &sender->message, sender->error);
}

static int fail_to_read(const struct sender *sender, const FTSENT *item)
{
	return fail_errno(sender->error, "cannot read %s", item->fts_path);
}

static int send_entry(struct sender *sender, const FTSENT *item)
{
	const struct stat *file = item->fts_statp;
	const char *path = item->fts_level == FTS_ROOTLEVEL ? "" : item->fts_path + sender->top_length;
	struct agent_entry entry = { file->st_mode & (S_IFMT | COPIED_PERMISSIONS), file->st_mtim.tv_nsec,
		                     file->st_mtim.tv_sec };
	char *bytes = sender->message.bytes, *end;
	ssize_t length;

	memcpy(bytes, &entry, sizeof(entry));
	end = stpcpy(bytes + sizeof(entry), path + strspn(path, "/"));
	if (S_ISLNK(file->st_mode)) {
		length = readlink(item->fts_accpath, end + 1, PATH_MAX);
		if (length < 0)
			return fail_to_read(sender, item);
		end += 1 + length;
	}
	return send_frame(sender, AGENT_ENTRY, end - bytes);
}

static int send_file(struct sender *sender, const FTSENT *item)
{
	int follow = item->fts_level == FTS_ROOTLEVEL ? 0 : O_NOFOLLOW;
	int fd = open(item->fts_accpath, O_RDONLY | O_NONBLOCK | O_CLOEXEC | follow), result;
	ssize_t count;

	if (fd < 0)
		return fail_to_read(sender, item);
	result = send_entry(sender, item);
	while (result == 0 && (count = read(fd, sender->message.bytes, AGENT_MAX_FRAME)) != 0)
		result = count < 0 ? fail_to_read(sender, item) : send_frame(sender, AGENT_DATA, count);
	close(fd);
	return result;
}

static int send_item(struct sender *sender, const FTSENT *item)
{
	if (item->fts_level == FTS_ROOTLEVEL)
		sender->top_length = item->fts_pathlen - (item->fts_path[item->fts_pathlen - 1] == '/');
	switch (item->fts_info) {
	case FTS_F:
		return send_file(sender, item);
	case FTS_D:
	case FTS_SL:
		return send_entry(sender, item);
	case FTS_DP:
		return 0;
	case FTS_DEFAULT:
		diag(DIAG_WARNING, DIAG_WARNING, "left out %s, which is no file, folder or link",
		     item->fts_path);
		return 0;
	default:
		errno = item->fts_errno ? item->fts_errno : ELOOP;
		return fail_to_read(sender, item);
	}
}

int cp_send(const struct agent *agent, const char *path, struct error *error)
{
	FTS *tree =
		fts_open((char *[]){ (char *)path, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
	struct sender sender = { .agent = agent, .error = error };
	const FTSENT *item;
	int result = 0;

	if (!tree)
		return fail_errno(error, "cannot read %s", path);
	while (result == 0 && (item = fts_read(tree)))
		result = send_item(&sender, item);
	if (result == 0 && errno)
		result = fail_errno(error, "cannot read %s", path);
	fts_close(tree);
	memset(sender.message.bytes, 0, sizeof(uint32_t));
	if (result < 0 || send_frame(&sender, AGENT_DONE, sizeof(uint32_t)) < 0)
		return -1;
	return receive_answer(&sender);
}
