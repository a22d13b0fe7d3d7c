/*
 * NAME.record: who a VM is, how it ended, and its console log. The keeper and the VM share one open
 * description of it, locked until the VM has ended, so waiting for a VM is waiting for that lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/log_writer.h"
#include "family/home.h"
#include "protocol/network_status.h"
#include "protocol/template_status.h"
#include "protocol/timing.h"

/* The log is a ring that follows the header. */
enum { LOG_OFFSET = 1024, LOG_CAPACITY = 1 << 20 };

#define REASON_DONE "done"
/* The signal's number follows. */
#define REASON_COMMAND_KILLED "its command was killed by signal "
/* How the reason begins if writes to a disk did not reach its image. */
#define REASON_UNMERGED "not merged: "

/* How the reason begins for a VM that passed a limit, and its status if that was --timeout. */
#define REASON_LIMIT "killed: "
enum { STATUS_OUT_OF_TIME = 124 };

struct ending {
	int64_t at; /* wall time in nanoseconds, or 0 while the VM lives */
	int32_t status;
	char reason[200];
};

struct record {
	char magic[8];
	uint64_t family; /* random, and the same for a `run` and all its descendants */
	uint32_t serial; /* counts up as VMs join the family; the first is 0 */
	int32_t pid;
	char name[NAME_SIZE];
	char source[NAME_SIZE]; /* empty for a booted VM */
	uint8_t needs_sync;     /* some of what its guest writes outlasts it */
	struct timing timing;
	struct template_status template;
	struct ending ending;
	uint64_t log_end; /* kept only once the ring has wrapped; until then the file's size tells */
	struct network_status network;

	/* Not in the file: the VM has written its ending, but its keeper has yet to free its name. */
	bool is_ending;
};

struct record_list {
	struct record *items;
	size_t count;
};

/* Returns the new record's locked descriptor. It replaces any older one. Needs the home lock. */
int record_create(int home, struct record *record, struct error *error);
void record_unlock(int fd);
void record_set_timing(int fd, const struct timing *timing);
void record_set_template(int fd, const struct template_status *status);
void record_set_network(int fd, const struct network_status *status);
void record_set_ending(int fd, const struct ending *ending);
bool record_has_ending(int fd);

/* Returns a descriptor and fills `record`. The error's code is ENOENT if no VM has had the name. */
int record_open(int home, const char *name, struct record *record, struct error *error);

/* `record->ending.at` is set if and only if the VM has ended and its name is free. */
int record_read(int fd, struct record *record, struct error *error);

/* Blocks until the VM has ended, then reads the record. */
int record_wait(int fd, struct record *record, struct error *error);

/* Reads every valid record, in the natural order of their names. The caller frees `list->items`. */
int record_list_all(int home, struct record_list *list, struct error *error);

/* What a full disk refuses is dropped, and a line in the log says so once there is room again. */
void log_append(int fd, struct log_writer *writer, const void *bytes, size_t size);

/* How many bytes have been dropped at the end, for which there is no such line yet. */
uint64_t log_lost(int fd);
uint64_t log_end(int fd);

/* Reads from `*cursor` and advances it, skipping what has been overwritten. Returns 0 when up to date. */
size_t log_read(int fd, uint64_t *cursor, void *bytes, size_t size);
