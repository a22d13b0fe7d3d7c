#include "monitor/clone/pool.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/clone/child.h"
#include "monitor/monitor.h"

#define NS_PER_MS 1000000

/* While the pool is at least half full, refilling waits this long, so that the clones' jobs have the cores.
 */
enum { REFILL_DELAY_MS = 100 };

/* It sends one struct error, which is empty if it is ready. It leaves when its socket closes. */
struct pooled_clone {
	struct watch watch;
	TAILQ_ENTRY(pooled_clone) link;
	bool ready;
	bool stale; /* its working set is an old one, and it serves only until it has been replaced */
};

void pool_attach(struct vm *vm)
{
	vm->template.pool = (struct pool){ 0 };
	TAILQ_INIT(&vm->template.pool.clones);
}

void pool_forget(struct vm *vm)
{
	for (struct pooled_clone *clone = TAILQ_FIRST(&vm->template.pool.clones), *next; clone;
	     clone = next) {
		next = TAILQ_NEXT(clone, link);
		free(clone);
	}
}

static void uncount(struct vm *vm, const struct pooled_clone *clone)
{
	if (!clone->ready)
		vm->template.pool.building--;
	else if (!clone->stale)
		vm->template.status.pool_ready--;
}

static void drop(struct vm *vm, struct pooled_clone *clone)
{
	uncount(vm, clone);
	loop_remove(&vm->loop, &clone->watch);
	TAILQ_REMOVE(&vm->template.pool.clones, clone, link);
	free(clone);
}

static struct pooled_clone *oldest_ready(const struct vm *vm, bool stale)
{
	struct pooled_clone *clone;

	TAILQ_FOREACH (clone, &vm->template.pool.clones, link)
		if (clone->ready && clone->stale == stale)
			break;
	return clone;
}

void pool_renew(struct vm *vm)
{
	for (struct pooled_clone *clone = TAILQ_FIRST(&vm->template.pool.clones), *next; clone;
	     clone = next) {
		next = TAILQ_NEXT(clone, link);
		if (!clone->ready) {
			drop(vm, clone);
			continue;
		}
		uncount(vm, clone);
		clone->stale = true;
	}
}

static void note_failure(struct vm *vm, const struct error *error)
{
	vm->template.pool.failed = true;
	vm->template.pool.error = *error;
	console_notice(vm, "Refilling the pool failed: %s", error->text);
}

static void hear_clone(struct vm *vm, struct watch *watch)
{
	struct pooled_clone *clone = container_of(watch, struct pooled_clone, watch);
	struct error error;

	if (PERSIST(recv(watch->fd, &error, sizeof(error), MSG_DONTWAIT)) != sizeof(error))
		error_set(
			&error,
			"a clone was killed while it was being built; see that the host has memory to spare");
	terminate_text(error.text);
	if (!clone->ready && !*error.text) {
		clone->ready = true;
		vm->template.pool.building--;
		vm->template.pool.built++;
		vm->template.status.pool_ready++;
		if ((clone = oldest_ready(vm, true)))
			drop(vm, clone);
		return;
	}
	if (!clone->ready)
		note_failure(vm, &error);
	drop(vm, clone);
}

/* The pipes travel in the order of struct child; those that a child lacks are at the end. */
static int send_order(int socket, const struct child *child)
{
	const int pipes[] = { child->reports, child->built, child->barrier };

	return fd_send(socket, child, sizeof(*child), pipes, child->barrier < 0 ? 1 : ARRAY_SIZE(pipes));
}

void pool_hand_over(struct vm *vm, struct child *child)
{
	struct pooled_clone *clone;

	vm->template.pool.failed = false;
	vm->template.pool.last_taken = now_ns();
	while (child->first <= child->order.count &&
	       ((clone = oldest_ready(vm, false)) || (clone = oldest_ready(vm, true)))) {
		if (send_order(clone->watch.fd, child) == 0)
			child->first++;
		drop(vm, clone);
	}
}

/* With no event loop yet, a signal that stayed blocked would end the clone as soon as it was handed over. */
static ssize_t await_order(int socket, struct child *child, struct fd_parcel *parcel)
{
	sigset_t blocked;
	ssize_t size;

	vm_signals(&blocked);
	pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
	size = fd_receive(socket, child, sizeof(*child), parcel, 0);
	pthread_sigmask(SIG_BLOCK, &blocked, NULL);
	return size;
}

/* Returns as a running clone. */
static void wait_in_pool(struct vm *vm, int socket, int working_set_report)
{
	struct error error = { 0 };
	struct fd_parcel parcel;
	struct child child;
	ssize_t size;

	child_leave_source(vm, (int[]){ socket, working_set_report }, 2);
	setpgid(0, 0);
	if (child_build(vm, &error) == 0)
		vcpus_prime(vm, &error);
	if (fd_send(socket, &error, sizeof(error), NULL, 0) < 0 || *error.text)
		_exit(EXIT_FATAL);
	size = await_order(socket, &child, &parcel);
	if (size != sizeof(child) || parcel.count != (child.barrier < 0 ? 1 : 3))
		_exit(0);
	child.reports = parcel.fds[0];
	child.built = parcel.fds[1];
	child.barrier = parcel.fds[2];
	child.working_set_report = working_set_report;
	child.timing.pooled = true;
	child_launch(vm, &child, child.first);
	close(socket);
}

static void add_clone(struct vm *vm)
{
	struct pooled_clone *clone = calloc(1, sizeof(*clone));
	int pair[2] = { -1, -1 }, working_set_report = template_request_report(vm);
	struct error error;
	pid_t pid = -1;

	if (clone && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0)
		pid = fork();
	if (pid == 0) {
		free(clone);
		wait_in_pool(vm, pair[1], working_set_report);
		return;
	}
	if (pid < 0) {
		error_set_errno(&error, "cannot fork a clone for the pool");
		note_failure(vm, &error);
		fd_close(&pair[0]);
		free(clone);
	} else {
		loop_add(&vm->loop, &clone->watch, pair[0], hear_clone);
		TAILQ_INSERT_TAIL(&vm->template.pool.clones, clone, link);
		vm->template.pool.building++;
	}
	fd_close(&pair[1]);
	fd_close(&working_set_report);
}

int pool_timeout_ms(const struct vm *vm)
{
	const struct template_status *status = &vm->template.status;
	const struct pool *pool = &vm->template.pool;

	if (!vm_is_template(vm) || status->pool_ready + pool->building >= status->pool_size || pool->failed ||
	    pool->building >= vm->host_cpus || vm->ending.at ||
	    (fork_queue_is_busy(vm) && status->pool_ready))
		return -1;
	if (2 * status->pool_ready < status->pool_size)
		return 0;
	return (int)MAX(REFILL_DELAY_MS - (now_ns() - pool->last_taken) / NS_PER_MS, 0);
}

/* One clone a turn, so that a request never waits for more than one fork. */
void pool_refill(struct vm *vm)
{
	if (pool_timeout_ms(vm) == 0)
		add_clone(vm);
}
