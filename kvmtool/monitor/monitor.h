/*
 * A VM is guest state, which crosses fork(2) untouched, plus host resources, which vm_create() and
 * vm_attach() build from that state at boot, in a clone and after a restore alike.
 *
 * One lock covers it all. A vCPU thread drops it only to run the guest or to park, and the event loop only
 * to wait. So every function that takes a `struct vm` is called with it held, once vm_create() has run.
 */
#pragma once

#include <pthread.h>

#include "base/diag.h"
#include "base/loop.h"
#include "core/kvm_pages.h"
#include "core/ram.h"
#include "core/x86/machine.h"
#include "devices/device.h"
#include "devices/virtio/virtio.h"
#include "family/keeper_socket.h"
#include "monitor/clone/checkpoint.h"
#include "monitor/clone/fork.h"
#include "monitor/clone/template.h"
#include "monitor/clone/working_set.h"
#include "monitor/console.h"
#include "monitor/control/server.h"
#include "monitor/saved/requests.h"
#include "monitor/vcpu_threads.h"
#include "protocol/network_status.h"

struct vm {
	/* Guest state */
	struct ram ram;
	struct kvm_pages kvm_pages;
	struct machine_state machine;
	struct device_state devices;
	struct virtio_bus virtio; /* its devices hold host resources too */
	struct vcpu *vcpus;
	unsigned int vcpu_count;

	/* Host resources that the whole family shares */
	int kvm;
	size_t run_size;
	unsigned int host_cpus;
	bool limits_clone_memory;
	enum diag_level verbosity;

	/* Host resources of this VM alone */
	int fd;
	pthread_mutex_t lock;
	struct vcpu_control control;
	struct loop loop;
	struct watch signals;
	struct member member;
	struct console console;
	struct network_status network;
	struct server server;
	struct fork_queue forks;
	struct template template;
	struct working_set working_set;
	struct dirty_log dirty;
	struct checkpoint checkpoint;
	struct rewind_queue rewinds;
	struct saving saving;
	struct timing timing;
	struct ending ending;
};

/* Makes KVM's VM and vCPUs, in their reset state, and starts a parked thread for each. */
int vm_create(struct vm *vm, struct error *error);

/* Reads KVM's share of the guest state. Every vCPU must be parked. */
int vm_save(struct vm *vm, struct error *error);

/* Writes it back, into what vm_create() made. */
int vm_load(struct vm *vm, struct error *error);

/* Gives the event loop and the devices their host resources. */
int vm_attach(struct vm *vm, enum attach_reason reason, struct error *error);

/* The rest, which needs the VM's name: its control socket and its virtio devices. */
int vm_open(struct vm *vm, enum attach_reason reason, struct error *error);

/* What a template has in place of all the above: a control socket, and no KVM objects or devices. */
int vm_attach_frozen(struct vm *vm, struct error *error);

/* Frees the memory behind host resources that a new clone has inherited, and whose descriptors it has closed.
 */
void vm_forget(struct vm *vm);

/* Stops the guest for good. The first call decides the status. */
void vm_end(struct vm *vm, int status, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Signal 0 stands for an orderly stop. */
void vm_end_by_signal(struct vm *vm, int signal);

/* The signals that a VM's process takes in its event loop. They must be blocked from the start. */
void vm_signals(sigset_t *set);

/* Serves the VM, and in each clone that clone, until it has ended; then exits. */
noreturn void vm_serve(struct vm *vm);
