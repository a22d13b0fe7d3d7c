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
struct pool_member {
	struct watch watch;
	TAILQ_ENTRY(pool_member) link;
	bool ready;
	bool stale; /* its working set is an old one, and it serves only until it has been replaced */
};

void pool_attach(struct vm *vm)
{
	vm->template.pool = (struct pool){ 0 };
	TAILQ_INIT(&vm->template.pool.members);
}

void pool_forget(struct vm *vm)
{
	for (struct pool_member *member = TAILQ_FIRST(&vm->template.pool.members), *next; member;
	     member = next) {
		next = TAILQ_NEXT(member, link);
		free(member);
	}
}

static void uncount(struct vm *vm, const struct pool_member *member)
{
	if (!member->ready)
		vm->template.pool.building--;
	else if (!member->stale)
		vm->template.status.pool_ready--;
}

static void drop(struct vm *vm, struct pool_member *member)
{
	uncount(vm, member);
	loop_remove(&vm->loop, &member->watch);
	TAILQ_REMOVE(&vm->template.pool.members, member, link);
	free(member);
}

static struct pool_member *oldest_ready(const struct vm *vm, bool stale)
{
	struct pool_member *member;

	TAILQ_FOREACH (member, &vm->template.pool.members, link)
		if (member->ready && member->stale == stale)
			break;
	return member;
}

void pool_renew(struct vm *vm)
{
	for (struct pool_member *member = TAILQ_FIRST(&vm->template.pool.members), *next; member;
	     member = next) {
		next = TAILQ_NEXT(member, link);
		if (!member->ready) {
			drop(vm, member);
			continue;
		}
		uncount(vm, member);
		member->stale = true;
	}
}

static void note_failure(struct vm *vm, const struct error *error)
{
	vm->template.pool.failed = true;
	vm->template.pool.error = *error;
	console_notice(vm, "Refilling the pool failed: %s", error->text);
}

static void hear_member(struct vm *vm, struct watch *watch)
{
	struct pool_member *member = container_of(watch, struct pool_member, watch);
	struct error error;

	if (PERSIST(recv(watch->fd, &error, sizeof(error), MSG_DONTWAIT)) != sizeof(error))
		error_set(
			&error,
			"a clone was killed while it was being built; see that the host has memory to spare");
	terminate_text(error.text);
	if (!member->ready && !*error.text) {
		member->ready = true;
		vm->template.pool.building--;
		vm->template.pool.built++;
		vm->template.status.pool_ready++;
		if ((member = oldest_ready(vm, true)))
			drop(vm, member);
		return;
	}
	if (!member->ready)
		note_failure(vm, &error);
	drop(vm, member);
}

/* The pipes travel in the order of struct birth; those that a birth lacks are at the end. */
static int send_birth(int socket, const struct birth *birth)
{
	const int pipes[] = { birth->reports, birth->built, birth->gate };

	return fd_send(socket, birth, sizeof(*birth), pipes, birth->gate < 0 ? 1 : ARRAY_SIZE(pipes));
}

void pool_hand_over(struct vm *vm, struct birth *birth)
{
	struct pool_member *member;

	vm->template.pool.failed = false;
	vm->template.pool.last_taken = now_ns();
	while (birth->first <= birth->order.count &&
	       ((member = oldest_ready(vm, false)) || (member = oldest_ready(vm, true)))) {
		if (send_birth(member->watch.fd, birth) == 0)
			birth->first++;
		drop(vm, member);
	}
}

/* With no event loop yet, a signal that stayed blocked would end the clone as soon as it was handed over. */
static ssize_t await_birth(int socket, struct birth *birth, struct fd_parcel *parcel)
{
	sigset_t blocked;
	ssize_t size;

	vm_signals(&blocked);
	pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
	size = fd_receive(socket, birth, sizeof(*birth), parcel, 0);
	pthread_sigmask(SIG_BLOCK, &blocked, NULL);
	return size;
}

/* Returns as a running clone. */
static void wait_as_member(struct vm *vm, int socket, int lesson)
{
	struct error error = { 0 };
	struct fd_parcel parcel;
	struct birth birth;
	ssize_t size;

	birth_leave_source(vm, (int[]){ socket, lesson }, 2);
	setpgid(0, 0);
	if (birth_build(vm, &error) == 0)
		vcpus_prime(vm, &error);
	if (fd_send(socket, &error, sizeof(error), NULL, 0) < 0 || *error.text)
		_exit(EXIT_FATAL);
	size = await_birth(socket, &birth, &parcel);
	if (size != sizeof(birth) || parcel.count != (birth.gate < 0 ? 1 : 3))
		_exit(0);
	birth.reports = parcel.fds[0];
	birth.built = parcel.fds[1];
	birth.gate = parcel.fds[2];
	birth.lesson = lesson;
	birth.timing.pooled = true;
	birth_launch(vm, &birth, birth.first);
	close(socket);
}

static void add_member(struct vm *vm)
{
	struct pool_member *member = calloc(1, sizeof(*member));
	int pair[2] = { -1, -1 }, lesson = template_assign_lesson(vm);
	struct error error;
	pid_t child = -1;

	if (member && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0)
		child = fork();
	if (child == 0) {
		free(member);
		wait_as_member(vm, pair[1], lesson);
		return;
	}
	if (child < 0) {
		error_set_errno(&error, "cannot fork a clone for the pool");
		note_failure(vm, &error);
		fd_close(&pair[0]);
		free(member);
	} else {
		loop_add(&vm->loop, &member->watch, pair[0], hear_member);
		TAILQ_INSERT_TAIL(&vm->template.pool.members, member, link);
		vm->template.pool.building++;
	}
	fd_close(&pair[1]);
	fd_close(&lesson);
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

/* One member a turn, so that a request never waits for more than one fork. */
void pool_refill(struct vm *vm)
{
	if (pool_timeout_ms(vm) == 0)
		add_member(vm);
}
