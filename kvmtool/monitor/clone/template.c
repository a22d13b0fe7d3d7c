#include "monitor/clone/template.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/clone/child.h"
#include "monitor/clone/freeze.h"
#include "monitor/monitor.h"

/* How many clones report their working set, one after another. */
enum { WORKING_SET_REPORTS = 3 };

bool vm_is_template(const struct vm *vm)
{
	return vm->template.status.is_template;
}

int vm_check_runnable(const struct vm *vm, struct error *error)
{
	if (vm_is_template(vm))
		return fail(error, "'%s' is a template, which never runs; use a clone of it",
		            vm->member.name);
	return 0;
}

int template_become(struct vm *vm, const struct child *child, struct error *error)
{
	struct template_status status = {
		.is_template = true,
		.reports_left = child->order.working_set ? WORKING_SET_REPORTS : 0,
		.pool_size = child->order.pool,
	};
	int64_t started = now_ns();

	record_set_template(vm->member.record, &status);
	if (ram_freeze(&vm->ram, member_open_pagemap(&vm->member), &status.memory, error) < 0 ||
	    vm_attach_frozen(vm, error) < 0)
		return -1;
	status.freeze_ns = now_ns() - started;
	vm->template = (struct template){ .status = status,
		                          .working_set_report.fd = -1,
		                          .announcement = child->reports };
	vm->working_set.count = 0;
	pool_attach(vm);
	loop_wake(&vm->loop);
	return 0;
}

void template_forget(struct vm *vm)
{
	if (vm_is_template(vm))
		pool_forget(vm);
	else
		vm->working_set.count = 0;
	vm->working_set.reporting = false;
	vm->template.status = (struct template_status){ 0 };
}

/* The pool was built with the old set. If the clone that was to report has ended unused, the socket is closed
 * with no report. */
static void take_report(struct vm *vm, struct watch *watch)
{
	struct template_status *status = &vm->template.status;

	if (working_set_receive(vm, watch->fd)) {
		status->reports_left--;
		status->written_pages = working_set_written_pages(&vm->working_set);
		pool_renew(vm);
	}
	loop_remove(&vm->loop, watch);
}

int template_request_report(struct vm *vm)
{
	int pair[2];

	if (!vm->template.status.reports_left || vm->template.working_set_report.fd >= 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	loop_add(&vm->loop, &vm->template.working_set_report, pair[0], take_report);
	return pair[1];
}

/* A template that cannot fill its pool the first time is not what was asked for, and goes. */
static void announce(struct vm *vm)
{
	struct template *template = &vm->template;
	struct clone_report report = { .index = 1, .pid = getpid(), .template = template->status };

	if (template->pool.failed)
		child_give_up(vm, template->announcement, -1, &template->pool.error);
	if (vm->ending.at) {
		error_set(&report.error, "'%s' was stopped before it was ready", vm->member.name);
		child_give_up(vm, template->announcement, -1, &report.error);
	}
	/* If its source has been killed, nobody would hear of it. */
	if (poll(&(struct pollfd){ .fd = template->announcement }, 1, 0) > 0)
		child_give_up(vm, template->announcement, -1, NULL);
	if (template->pool.built < template->status.pool_size)
		return;
	copy_text(report.name, vm->member.name);
	PERSIST(write(template->announcement, &report, sizeof(report)));
	fd_close(&template->announcement);
}

static void record_status(struct vm *vm)
{
	struct template_status *old = &vm->template.recorded, *new = &vm->template.status;

	if (old->is_template && old->reports_left == new->reports_left && old->pool_ready == new->pool_ready)
		return;
	*old = *new;
	record_set_template(vm->member.record, new);
}

void template_serve(struct vm *vm)
{
	if (vm_is_template(vm))
		pool_refill(vm);
	if (!vm_is_template(vm))
		return;
	record_status(vm);
	if (vm->template.announcement >= 0)
		announce(vm);
}
