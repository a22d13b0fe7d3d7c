/* Inside the keeper: the family's live VMs, its members, from their admission to their end. */
#pragma once

#include <sys/queue.h>

#include "confine/oom_kills.h"
#include "family/keeper_socket.h"
#include "family/names.h"
#include "keeper/keeper.h"
#include "keeper/port_permits.h"

struct member_entry {
	pid_t pid;
	int record;
	uint32_t serial, cgroup;
	uint64_t memory_limit; /* or 0 */
	struct allowance allowance;
	int64_t deadline; /* once it is overdue, when to see whether it has gone */
	bool overdue;     /* and killed for it */
	bool is_source, was_forked, needs_sync;
	char name[NAME_SIZE];

	/* What it has been given, since it may have each only once */
	uint64_t forwards, taps;
	pid_t nat;
	uint32_t added_forwards;

	bool is_stopping;                 /* so its clones are refused */
	const struct owner *abandoned_by; /* the client whose going is the cause, or NULL */
	pid_t syncer;                     /* the child that has its guest write out its caches first, or 0 */
};

/* The keeper polls its VMs' socket, its signals and the date, and then its listener and its clients. */
enum { WATCH_VMS, WATCH_SIGNALS, WATCH_CLOCK, KEEPER_OWN_WATCHES };

struct keeper {
	struct keeper_config config;
	int socket, lineage, tap_maker, ranker, clock_steps;
	struct oom_kills own_kills, clone_kills; /* the second is for those in --cgroup */
	uint64_t family;
	uint32_t next_serial, endings, clones;
	int64_t next_deadline;
	struct member_entry *members;
	size_t member_count;

	struct port_permits permits;

	int listener; /* for clients, while the family has a VM; or -1 */
	bool cannot_accept;
	TAILQ_HEAD(, owner) clients;
	size_t client_count;
	struct pollfd *watched;

	/* The record of the last member to end stays locked until the images are whole. */
	int last_record;
	struct error unmerged;
};

int members_check_room(const struct keeper *keeper, const struct keeper_request *message,
                       struct error *error);

/* Fills in `answer`, with the error if it fails. The caller closes the sockets among `fds`. */
int members_admit(struct keeper *keeper, pid_t pid, const struct keeper_request *message,
                  struct keeper_answer *answer, int fds[MEMBER_FILES]);

/* Sets the deadline of `member`, unless that is NULL or has one. */
void members_start_clock(struct keeper *keeper, struct member_entry *member);

/* Moves it, unless the VM is being ended already. */
int members_set_deadline(struct keeper *keeper, struct member_entry *member, int64_t deadline,
                         struct error *error);

struct member_entry *members_find(const struct keeper *keeper, pid_t pid);

/* Frees the name of `member`, unless that is NULL. Pointers to members are stale afterwards. */
void members_release(struct keeper *keeper, struct member_entry *member, bool keep_record);

/* For any process of the family, with its wait status. */
void members_note_death(struct keeper *keeper, pid_t pid, int status);

/* Both are for processes of the family: another counts as dead, and is not killed. */
bool members_is_alive(pid_t pid);
void members_kill(pid_t pid);

/*
 * Kills those whose time is up. Returns the milliseconds until it is due again, or -1. Pointers to members
 * are stale afterwards.
 */
int members_end_overdue(struct keeper *keeper);

/*
 * Merges the disks. Returns false while an image has readers: a clone that is pooled or yet to join, or an
 * export.
 */
bool members_settle(struct keeper *keeper);
