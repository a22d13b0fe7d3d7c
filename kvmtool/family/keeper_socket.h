/*
 * How a VM talks to its keeper: over one packet socket that the whole family inherits. The kernel tells the
 * keeper who sent each message, and a question brings along the socket for its answer.
 */
#pragma once

#include "base/fd.h"
#include "family/record.h"
#include "protocol/clone_limits.h"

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

	KEEPER_RANK, /* the sender is part of a live pool, and should be killed first if memory is out */

	KEEPER_ADD_FORWARD,  /* a listener for one more forward, on the port in `index` or else on any */
	KEEPER_SET_DEADLINE, /* the sender is to end at `deadline` */
};

/* A clone ends `time_ns` after its start, or at `latest` if that is sooner. Either may be NO_DEADLINE. */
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
	int64_t timeout_ns, deadline; /* the fork's timeout and the source's deadline; 0 for none */
	uint64_t owner;               /* the token of the client that is to own the sender, or 0 */
	struct clone_limits limits; /* the tightest that the sender's fork and its sources' have asked for */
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
	struct clone_limits limits; /* for the VM's clones, and for itself if it is one */
	bool has_cgroups;
	uint16_t port; /* a forward's, on the host */
	char name[NAME_SIZE];
	struct error error;
};

/* Returns the socket on which the answer will come. */
int keeper_ask(int keeper, const struct keeper_request *message, struct error *error);

/* Fails with the keeper's own words if it refuses. */
int keeper_await(int pending, struct keeper_answer *answer, struct fd_parcel *parcel, struct error *error);
/* The same, but returns the descriptor that comes with the answer. `pending` stays open. */
int keeper_await_fd(int pending, struct keeper_answer *answer, struct error *error);

/* Both in one. */
int keeper_fetch(int keeper, const struct keeper_request *message, struct keeper_answer *answer,
                 struct error *error);

/* For the other side: answers with `fd`, or if that is negative, refuses with `answer->error`. */
void keeper_reply(int asker, struct keeper_answer *answer, int fd);
