/* A VM's place in its family, and all that it asks of the family's keeper. */
#pragma once

#include "family/keeper_socket.h"

struct member {
	int keeper; /* the socket to it */
	int record;
	int listener;
	int vsock; /* until member_listen_vsock() takes it */
	uint32_t serial;
	struct allowance allowance;
	int64_t deadline;
	struct clone_limits limits; /* for its clones, and for itself if it is one */
	bool has_cgroups;
	char name[NAME_SIZE];
};

/* `base` is empty for default names. The error's code is EDQUOT if the family's limit is the cause. */
int member_check_room(const struct member *member, const char *base, uint32_t count, struct error *error);

struct join_request {
	const char *name;   /* empty for the default */
	int64_t timeout_ns; /* 0 for the family's own */
	bool waits;         /* for its siblings, before it runs */
	uint64_t owner;     /* see protocol/keeper_abi.h; or 0 */
	bool is_template;   /* which has no vsock, and no limit on its time or memory */
};

/*
 * Joining has two halves, so that the keeper can work while the VM is built. The first returns the socket
 * to hand to the second, and takes what `member` held until then as the source.
 * With --cgroup it returns only once the caller is under its limits.
 */
int member_join_begin(const struct member *member, const struct join_request *request, struct error *error);
int member_join_finish(struct member *member, int pending, struct error *error);

/* The --timeout of a clone that `waits` for its siblings runs only from this call. */
int member_start_clock(struct member *member, struct error *error);

int member_set_deadline(struct member *member, int64_t deadline, struct error *error);

/* Both halves. */
int member_join(struct member *member, const struct join_request *request, struct error *error);

/* Each returns a descriptor for reading, or -1 with errno set. Any process of the family has a pagemap. */
int member_open_record(const struct member *member);
int member_open_pagemap(const struct member *member);

/* Each returns a non-blocking socket: NAME.vsock's listener, or a connection to NAME.vsock_PORT. */
int member_listen_vsock(struct member *member, struct error *error);
int member_connect_vsock(const struct member *member, uint32_t port);

/* For the card at `place` on the bus, as struct host_services has them. */
int member_listen_forward(const struct member *member, uint32_t place, uint32_t index, uint16_t *port,
                          struct error *error);
int member_start_nat(const struct member *member, uint32_t place, const uint8_t *guest_mac,
                     struct error *error);
int member_open_tap(const struct member *member, uint32_t place, const uint8_t *host_mac, int *lifeline,
                    struct error *error);

/* For a process with no name, which the kernel should kill before its source when memory runs out. */
void member_rank_as_clone(const struct member *member);

/* Removes all trace of a VM that has not run. */
void member_withdraw(struct member *member);
void member_leave(struct member *member, const struct ending *ending);

/* Reaps a dead child, and tells the keeper before its pid is free for reuse. Returns 0 if there is none. */
pid_t member_reap(const struct member *member);
