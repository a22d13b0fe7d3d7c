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

STAND_IN(int, member_join_begin, const struct member *member, const struct join_request *request,
         struct error *error)
{
	(void)member, (void)error;
	require(strlen(request->name) <= NAME_MAX_BYTES && request->timeout_ns >= 0);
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

STAND_IN(int, member_set_deadline, struct member *member, int64_t deadline, struct error *error)
{
	(void)error;
	require(deadline > 0);
	member->deadline = deadline;
	return 0;
}

STAND_IN(int, member_join, struct member *member, const struct join_request *request, struct error *error)
{
	return member_join_finish(member, member_join_begin(member, request, error), error);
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

STAND_IN(int, member_listen_forward, const struct member *member, uint32_t place, uint32_t index,
         uint16_t *port, struct error *error)
{
	(void)member, (void)place, (void)index, (void)error;
	*port = 1;
	return listen_anew("forward");
}

STAND_IN(int, member_start_nat, const struct member *member, uint32_t place, const uint8_t *mac,
         struct error *error)
{
	(void)member, (void)place, (void)mac, (void)error;
	return peer_pair(PEER_NAT, SOCK_SEQPACKET);
}

STAND_IN(int, member_open_tap, const struct member *member, uint32_t place, const uint8_t *mac, int *lifeline,
         struct error *error)
{
	(void)member, (void)place, (void)mac, (void)error;
	*lifeline = peer_pair(PEER_TAP, SOCK_SEQPACKET);
	return dup(*lifeline);
}
