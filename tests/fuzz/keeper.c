#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/installed.h"
#include "base/util.h"
#include "monitor/monitor.h"
#include "peers.h"
#include "wrap.h"

static int listen_anew(const char *path)
{
	unlink(path);
	return fuzz_listen(path);
}

STAND_IN(int, member_check_room, const struct member *member, const char *base, uint32_t count,
         struct error *error)
{
	(void)member, (void)base;
	return count > 4 ? fail(error, "too many clones") : 0;
}

STAND_IN(int, member_join_begin, const struct member *member, const char *name, int64_t timeout, bool waits,
         struct error *error)
{
	(void)member, (void)waits, (void)error;
	require(strlen(name) <= NAME_MAX_BYTES && timeout >= 0);
	return fuzz_file((struct feed){ (const void *)"", 0 });
}

STAND_IN(int, member_join_finish, struct member *member, int pending, struct error *error)
{
	(void)error;
	member->record = pending;
	member->listener = listen_anew(CONTROL_SOCKET);
	copy_text(member->name, "vm");
	return 0;
}

STAND_IN(int, member_start_clock, struct member *member, struct error *error)
{
	(void)member, (void)error;
	return 0;
}

STAND_IN(int, member_join_as_template, struct member *member, const char *name, struct error *error)
{
	return member_join_finish(member, member_join_begin(member, name, 0, false, error), error);
}

STAND_IN(int, member_open_record, const struct member *member)
{
	return dup(member->record);
}

STAND_IN(int, member_open_pagemap, const struct member *member)
{
	(void)member;
	return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
}

STAND_IN(int, member_listen_vsock, struct member *member, struct error *error)
{
	(void)member, (void)error;
	return listen_anew(VSOCK_SOCKET);
}

STAND_IN(int, member_connect_vsock, const struct member *member, uint32_t port)
{
	(void)member;
	errno = ECONNREFUSED;
	return port % 2 ? peer_pair(PEER_CALLED, SOCK_STREAM) : -1;
}

STAND_IN(int, installed_path, const char *name, char path[PATH_MAX], struct error *error)
{
	(void)error;
	snprintf(path, PATH_MAX, "%s", name);
	return 0;
}

/* Only a card with a tap calls these two. */
STAND_IN(int, keeper_ask, int keeper, const struct keeper_request *message, struct error *error)
{
	(void)keeper, (void)error;
	require(message->kind == KEEPER_TAP);
	return peer_pair(PEER_TAP, SOCK_SEQPACKET);
}

STAND_IN(int, keeper_hear, int pending, struct keeper_answer *answer, struct error *error)
{
	(void)answer, (void)error;
	return dup(pending);
}

STAND_IN(int, keeper_fetch, int keeper, const struct keeper_request *message, struct keeper_answer *answer,
         struct error *error)
{
	(void)keeper, (void)error;
	*answer = (struct keeper_answer){ .port = 1 };
	return message->kind == KEEPER_NAT ? peer_pair(PEER_NAT, SOCK_SEQPACKET) : listen_anew("forward");
}
