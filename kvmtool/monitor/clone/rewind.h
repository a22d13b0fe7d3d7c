/* Requests to set a checkpoint or to go back to it, from an operator or from the guest. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/queue.h>

#include "devices/machine.h"

struct connection;
struct vcpu;
struct monitor;

enum resettable { RESETTABLE_NEVER, RESETTABLE_BY_HOST, RESETTABLE_BY_ALL };

struct rewind_queue {
	enum resettable resettable;
	STAILQ_HEAD(, rewind_job) waiting;
	struct vcpu *asking_vcpu;
	enum rewind_step guest_step;
};

/* In a new clone, before monitor_build(). */
int rewind_prepare(struct monitor *monitor, enum resettable resettable, struct error *error);

/* The control socket's "checkpoint" and "reset". Unless one fails, it answers the request later. */
int rewind_serve_checkpoint(struct monitor *monitor, struct connection *connection, json_t *request,
                            struct error *error);
int rewind_serve_reset(struct monitor *monitor, struct connection *connection, json_t *request,
                       struct error *error);

/*
 * For a vCPU that is serving an exit. Returns its answer for now, which is -EAGAIN if the request is taken.
 * So a copy of the VM that is made before it has been served asks again.
 */
int32_t rewind_ask_as_guest(struct monitor *monitor, struct vcpu *vcpu, enum rewind_step step);

/* The last vCPU to park calls this and does the work itself, which saves two switches of thread. */
void rewind_note_parked(struct monitor *monitor);

/* Called after each turn of the event loop. */
void rewind_serve(struct monitor *monitor);
