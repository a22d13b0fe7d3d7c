/* vCPU threads, and how they are stopped. A vCPU is parked whenever any hold is on. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/vcpu.h"

struct monitor;

enum hold {
	HOLD_BUILDING = 1 << 0,
	HOLD_PAUSED = 1 << 1,     /* by an operator */
	HOLD_FORKING = 1 << 2,    /* while the process is copied */
	HOLD_GUEST_FORK = 1 << 3, /* until the guest's own requests are answered */
	HOLD_ENDED = 1 << 4,
	HOLD_FROZEN = 1 << 5, /* a template or a follower, which has no threads */
	HOLD_INSPECTING = 1 << 6,
	HOLD_REWINDING = 1 << 7,    /* for a checkpoint or a reset */
	HOLD_GUEST_REWIND = 1 << 8, /* until the guest's own request for either is served */
	HOLD_MIGRATING = 1 << 9,
	HOLD_REMAPPING = 1 << 10,
	HOLD_SURVEYING = 1 << 11,
	HOLD_FOLLOWING = 1 << 12, /* while a follower is made */
};

struct vcpu_thread {
	struct monitor *monitor;
	struct vcpu *vcpu;
	pthread_t id;
	bool running, has_run;
	_Atomic int64_t first_run; /* when it first entered KVM_RUN */
};

struct vcpu_threads {
	struct vcpu_thread each[VCPU_MAX];
	unsigned int holds;
	unsigned int running, have_run;
	unsigned int to_prime;
	int refusal; /* the errno value with which the first KVM_RUN failed, or 0 */
	bool is_primed, exits_deferred;
	pthread_cond_t released; /* vCPUs wait for this */
	pthread_cond_t changed;  /* the event loop waits for this */
};

/* The threads start parked, under HOLD_BUILDING. */
int vcpus_create_threads(struct monitor *monitor, struct error *error);

/* Has each new thread call KVM_RUN without running the guest, since the first call is slow and may fail. */
int vcpus_prime(struct monitor *monitor, struct error *error);

/* Asks every vCPU to park. For any thread. */
void vcpus_hold(struct monitor *monitor, enum hold hold);

/* Returns once each has finished its instruction and parked. For the event loop, with a hold on. */
void vcpus_await_parked(struct monitor *monitor);

void vcpus_release(struct monitor *monitor, enum hold hold);

/* While this is on, a vCPU that exits waits, so the guest can affect nothing but its own RAM. */
void vcpus_defer_exits(struct monitor *monitor, bool on);

/* Lifts HOLD_BUILDING, and returns the time at which the last vCPU entered KVM_RUN. */
int64_t vcpus_start(struct monitor *monitor);

/* After vcpus_start(). If KVM has refused to run the VM, it has been ended, and this fails with the cause. */
int vcpus_check_start(const struct monitor *monitor, struct error *error);

/* For a vCPU whose vcpu_enter() has just returned `code`. */
enum stop_reason vcpus_serve_stop(struct monitor *monitor, struct vcpu *vcpu, int code);
