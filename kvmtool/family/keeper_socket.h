/*
 * How a VM talks to its keeper: over one packet socket that the whole family inherits. The kernel tells the
 * keeper who sent each message, and a question brings along the socket for its answer.
 */
#pragma once

#include "family/record.h"

#define NO_DEADLINE INT64_MAX

enum keeper_request_kind {
	KEEPER_CHECK,    /* could `count` clones with these names join now? */
	KEEPER_JOIN,     /* give the sender a name, a record and a control socket */
	KEEPER_START,    /* the sender, which joined to wait for its siblings, is about to run */
	KEEPER_WITHDRAW, /* the sender never ran; remove all trace of it */
	KEEPER_LEAVE,    /* the sender has written its ending */
	KEEPER_REAPED,   /* the sender's child `pid` has died with `status` */

	/* Each of these is answered with a descriptor. */
	KEEPER_RECORD,  /* the sender's record, for reading */
	KEEPER_PAGEMAP, /* the sender's /proc/PID/pagemap */
	KEEPER_DIAL,    /* a connection to the sender's NAME.vsock_PORT, with the port in `index` */
	KEEPER_FORWARD, /* a listener for the forward `index` of the card at `device` on the bus */
	KEEPER_NAT,     /* the link to a new lkvm-nat for that card, in place of the sender's last */
	KEEPER_TAP,     /* a tap for that card; the downscript runs when the answer's socket is shut */
};

/* A clone ends so long after its start, and at `latest` whenever it starts. Either may be NO_DEADLINE. */
struct allowance {
	int64_t time_ns, latest;
};

/* The deadline for a start now. */
int64_t allowance_end(struct allowance allowance);

struct keeper_request {
	uint32_t kind;
	uint32_t count;
	uint32_t source_serial;
	uint32_t template, waits;
	int64_t timeout_ns, deadline; /* the order's and the source's; 0 for none */
	int32_t pid, status;
	uint32_t device, index;
	uint8_t mac[6];       /* the guest's for a NAT; for a tap, that of the source's tap, or zeroes */
	char name[NAME_SIZE]; /* empty for the default */
	char source[NAME_SIZE];
};

struct keeper_answer {
	uint32_t refused;
	uint32_t serial;
	struct allowance allowance;
	int64_t deadline;
	bool has_cgroups;
	uint16_t port; /* a forward's, on the host */
	char name[NAME_SIZE];
	struct error error;
};

/* A VM's place in its family. */
struct member {
	int keeper;
	int record;
	int listener;
	int vsock; /* until member_listen_vsock() takes it */
	uint32_t serial;
	struct allowance allowance;
	int64_t deadline;
	bool has_cgroups;
	char name[NAME_SIZE];
};

/* Returns the socket on which the answer will come. */
int keeper_ask(int keeper, const struct keeper_request *message, struct error *error);

/* Returns the descriptor that comes with the answer. `pending` stays open. */
int keeper_hear(int pending, struct keeper_answer *answer, struct error *error);

/* Both in one. */
int keeper_fetch(int keeper, const struct keeper_request *message, struct keeper_answer *answer,
                 struct error *error);

/* For the other side: answers with `fd`, or if that is negative, refuses with `answer->error`. */
void keeper_reply(int asker, struct keeper_answer *answer, int fd);

/* Writes "BASE-INDEX", or fails if that is too long for a name. */
int name_numbered(char name[NAME_SIZE], const char *base, uint32_t index, struct error *error);

/* `base` is empty for default names. The error's code is EDQUOT if the family's limit is the cause. */
int member_check_room(const struct member *member, const char *base, uint32_t count, struct error *error);

/*
 * Joining has two halves, so that the keeper can work while the VM is built. The first returns the socket
 * to hand to the second, and takes what `member` held until then as the source. A timeout of 0 stands for
 * the family's own. With --cgroup it returns only once the caller is under its limits.
 */
int member_join_begin(const struct member *member, const char *name, int64_t timeout_ns, bool waits,
                      struct error *error);
int member_join_finish(struct member *member, int pending, struct error *error);

/* The time of a member that `waits` for its siblings runs only from this call. */
int member_start_clock(struct member *member, struct error *error);

/* Both halves, for a template. It has no vsock, and no limit on its time or memory. */
int member_join_as_template(struct member *member, const char *name, struct error *error);

/* Each returns a descriptor for reading, or -1 with errno set. Any process of the family has a pagemap. */
int member_open_record(const struct member *member);
int member_open_pagemap(const struct member *member);

/* Each returns a non-blocking socket: NAME.vsock's listener, or a connection to NAME.vsock_PORT. */
int member_listen_vsock(struct member *member, struct error *error);
int member_connect_vsock(const struct member *member, uint32_t port);

void member_withdraw(struct member *member);
void member_leave(struct member *member, const struct ending *ending);

/* Reaps a dead child, and tells the keeper before its pid is free for reuse. Returns 0 if there is none. */
pid_t member_reap(const struct member *member);
