#include "keeper/members.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "family/lineage.h"
#include "family/prune.h"
#include "keeper/clients.h"
#include "keeper/disks.h"
#include "keeper/ranker.h"
#include "keeper/trees.h"

#define CORPSE_CHECK_NS (NS_PER_SECOND / 10)

enum { ENDINGS_BETWEEN_PRUNINGS = 1000 };

static int check_limit(const struct keeper *keeper, uint32_t count, struct error *error)
{
	if (count <= keeper->config.max_clones - keeper->clones)
		return 0;
	error_set(error,
	          "%u more clones would pass the limit of %u, with %u live; end some, or raise --max-clones",
	          count, keeper->config.max_clones, keeper->clones);
	error->code = EDQUOT;
	return -1;
}

int members_check_room(const struct keeper *keeper, const struct keeper_request *message, struct error *error)
{
	int result = check_limit(keeper, message->count, error);
	char name[NAME_SIZE];

	home_lock(keeper->config.home);
	for (uint32_t index = 1; result == 0 && *message->name && index <= message->count; index++) {
		result = name_numbered(name, message->name, index, error);
		if (result == 0)
			result = name_check_free(keeper->config.home, name, error);
	}
	home_unlock(keeper->config.home);
	return result;
}

static void free_name(const struct keeper *keeper, int *record)
{
	if (*record < 0)
		return;
	home_lock(keeper->config.home);
	record_unlock(*record);
	home_unlock(keeper->config.home);
	fd_close(record);
}

bool members_settle(struct keeper *keeper)
{
	struct ending ending = { .at = clock_ns(CLOCK_REALTIME), .status = EXIT_FATAL };

	if (!disks_settle(keeper->config.devices, &keeper->unmerged))
		return false;
	if (*keeper->unmerged.text && keeper->last_record >= 0) {
		snprintf(ending.reason, sizeof(ending.reason), REASON_UNMERGED "%.*s",
		         (int)(sizeof(ending.reason) - sizeof(REASON_UNMERGED)), keeper->unmerged.text);
		record_set_ending(keeper->last_record, &ending);
	}
	free_name(keeper, &keeper->last_record);
	return true;
}

/*
 * A guest must not outlive its time by forking, so a clone ends no later than its source unless the fork
 * request gives a timeout of its own.
 */
static struct allowance allowance_for(const struct keeper *keeper, const struct keeper_request *message)
{
	if (!keeper->next_serial || message->template)
		return (struct allowance){ NO_DEADLINE, NO_DEADLINE };
	if (message->timeout_ns > 0)
		return (struct allowance){ message->timeout_ns, NO_DEADLINE };
	return (struct allowance){ keeper->config.timeout_ns ?: NO_DEADLINE,
		                   message->deadline > 0 ? message->deadline : NO_DEADLINE };
}

void members_start_clock(struct keeper *keeper, struct member_entry *member)
{
	if (!member || member->deadline != NO_DEADLINE)
		return;
	member->deadline = allowance_end(member->allowance);
	keeper->next_deadline = MIN(keeper->next_deadline, member->deadline);
}

int members_set_deadline(struct keeper *keeper, struct member_entry *member, int64_t deadline,
                         struct error *error)
{
	if (!member || member->overdue || member->is_stopping)
		return fail(error, "the VM is being ended already");
	member->deadline = deadline;
	keeper->next_deadline = MIN(keeper->next_deadline, deadline);
	return 0;
}

static struct member_entry *find_source(const struct keeper *keeper, const struct keeper_request *message)
{
	for (size_t i = 0; i < keeper->member_count; i++)
		if (keeper->members[i].serial == message->source_serial)
			return &keeper->members[i];
	return NULL;
}

static int check_newcomer(struct keeper *keeper, pid_t pid, const struct keeper_request *message,
                          struct error *error)
{
	const struct member_entry *source = find_source(keeper, message);

	if (members_find(keeper, pid))
		return fail(error, "the process has joined its family already");
	if (!keeper->next_serial)
		return keeper->config.owner < 0 ? 0 : clients_give_to_owner(keeper, keeper->family, 0, error);
	if (message->source_serial >= keeper->next_serial || name_check(message->source, error) < 0)
		return fail(error, "the clone's source is not of its family");
	if (allowance_for(keeper, message).latest <= now_ns())
		return fail(error, "its source has run past its --timeout");
	if (check_limit(keeper, 1, error) < 0 ||
	    (message->owner && clients_give_to_owner(keeper, message->owner, keeper->next_serial, error) < 0))
		return -1;
	return source && source->is_stopping ? fail(error, "its source is being stopped") : 0;
}

static void rank_newcomer(struct keeper *keeper, struct member_entry *member,
                          const struct keeper_request *message)
{
	struct member_entry *source = find_source(keeper, message);

	member->is_source = !member->serial || message->template;
	if (!member->serial)
		return;
	ranker_order(keeper->ranker, member->pid, member->is_source ? RANK_SOURCE : RANK_CLONE);
	if (!source)
		return;
	if (!source->is_source)
		ranker_order(keeper->ranker, source->pid, RANK_SOURCE);
	source->is_source = source->was_forked = true;
}

static int admit(struct keeper *keeper, pid_t pid, const struct keeper_request *message,
                 struct keeper_answer *answer, int fds[MEMBER_FILES])
{
	struct record record = { .family = keeper->family, .serial = keeper->next_serial, .pid = pid };
	struct member_entry member = { .pid = pid, .serial = record.serial, .deadline = NO_DEADLINE };
	const struct host_needs *devices = keeper->config.devices;
	const int home = keeper->config.home;
	const struct clone_limits limits =
		clone_limits_tighter(keeper->config.cgroups->limits, message->limits);
	const struct clone_limits own_limits =
		record.serial && !message->template ? limits : (struct clone_limits){ 0 };
	struct error *error = &answer->error;
	int result;

	copy_text(record.source, message->source);
	record.needs_sync =
		!message->template && (devices->writes_folders || (devices->writes_images && !record.serial));
	if (*message->name)
		copy_text(record.name, message->name);
	else
		snprintf(record.name, sizeof(record.name), "guest-%d", pid);
	if (check_newcomer(keeper, pid, message, error) < 0 ||
	    (record.serial &&
	     lineage_add(home, &keeper->lineage, &record, message->source_serial, error) < 0))
		return -1;
	/* Clients count the lineage file's entries, so a clone refused from here on uses up its serial. */
	keeper->next_serial += record.serial > 0;
	if (record.serial && cgroups_add(keeper->config.cgroups, pid, own_limits, &member.cgroup, error) < 0)
		return -1;
	home_lock(home);
	result = clients_listen(keeper, error) < 0
	                 ? -1
	                 : name_claim(home, &record, devices->has_vsock && !message->template, fds, error);
	if (result < 0 && !keeper->member_count)
		clients_stop_listening(keeper);
	home_unlock(home);
	if (result < 0) {
		cgroups_retire(keeper->config.cgroups, member.cgroup);
		return -1;
	}

	free_name(keeper, &keeper->last_record);
	member.record = fds[FILE_RECORD];
	member.needs_sync = record.needs_sync;
	member.memory_limit = own_limits.memory;
	answer->limits = limits;
	member.allowance = answer->allowance = allowance_for(keeper, message);
	if (!message->waits)
		members_start_clock(keeper, &member);
	answer->deadline = member.deadline;
	copy_text(member.name, record.name);
	copy_text(answer->name, record.name);
	answer->serial = record.serial;
	keeper->next_serial = record.serial + 1;
	answer->has_cgroups = keeper->config.cgroups->folder >= 0;
	rank_newcomer(keeper, &member, message);
	keeper->members[keeper->member_count++] = member;
	keeper->clones += record.serial > 0;
	return 0;
}

/* The serial of a VM that is refused may go to the next, which need not have the same owner. */
int members_admit(struct keeper *keeper, pid_t pid, const struct keeper_request *message,
                  struct keeper_answer *answer, int fds[MEMBER_FILES])
{
	const uint32_t serial = keeper->next_serial;

	if (admit(keeper, pid, message, answer, fds) == 0)
		return 0;
	clients_forget_vm(keeper, serial);
	return -1;
}

struct member_entry *members_find(const struct keeper *keeper, pid_t pid)
{
	for (size_t i = 0; i < keeper->member_count; i++)
		if (keeper->members[i].pid == pid)
			return &keeper->members[i];
	return NULL;
}

/* The record's lock goes last: until then nobody else can take the name. */
void members_release(struct keeper *keeper, struct member_entry *member, bool keep_record)
{
	const int home = keeper->config.home;

	if (!member)
		return;
	home_lock(home);
	name_remove_sockets(home, member->name);
	if (!keep_record)
		unlinkat(home, home_file(member->name, RECORD_SUFFIX).text, 0);
	if (keeper->member_count == 1)
		clients_stop_listening(keeper);
	home_unlock(home);
	if (!member->was_forked)
		clients_forget_vm(keeper, member->serial);
	if (keeper->member_count == 1)
		keeper->last_record = member->record;
	else
		free_name(keeper, &member->record);
	cgroups_retire(keeper->config.cgroups, member->cgroup);
	keeper->clones -= member->serial > 0;
	*member = keeper->members[--keeper->member_count];
	if (++keeper->endings % ENDINGS_BETWEEN_PRUNINGS == 0)
		prune_in_background(home);
}

/* A clone with --clone-memory has a count of its own, and its kill may be counted twice in the others. */
static bool was_killed_for_memory(struct keeper *keeper, const struct member_entry *member)
{
	const struct cgroups *cgroups = keeper->config.cgroups;

	if (!member->cgroup || !member->memory_limit)
		return oom_kills_take(member->cgroup ? &keeper->clone_kills : &keeper->own_kills);
	if (!cgroups_had_oom_kill(cgroups, member->cgroup))
		return false;
	oom_kills_catch_up(&keeper->own_kills);
	oom_kills_catch_up(&keeper->clone_kills);
	return true;
}

static struct ending explain_death(struct keeper *keeper, const struct member_entry *member, int status)
{
	const struct cgroups *cgroups = keeper->config.cgroups;
	const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	struct ending ending = { clock_ns(CLOCK_REALTIME), signal ? EXIT_SIGNAL_BASE + signal : EXIT_FATAL,
		                 "the monitor failed" };
	const bool lacked_memory =
		signal == SIGKILL && !member->overdue && was_killed_for_memory(keeper, member);

	if (member->overdue && !member->abandoned_by) {
		ending.status = STATUS_OUT_OF_TIME;
		copy_text(ending.reason, REASON_LIMIT "it ran past its --timeout");
	} else if (signal == SIGKILL && member->memory_limit &&
	           cgroups_hit_memory_limit(cgroups, member->cgroup)) {
		snprintf(ending.reason, sizeof(ending.reason),
		         REASON_LIMIT "it needed more than its --clone-memory of %g MiB",
		         (double)member->memory_limit / MIB);
	} else if (lacked_memory) {
		copy_text(ending.reason, REASON_LIMIT "the host or a cgroup ran out of memory");
	} else if (signal == SIGBUS) {
		copy_text(
			ending.reason, REASON_LIMIT
			"a page of its RAM could not be had; its saved file was truncated or is on a full tmpfs, or hugetlbfs has run out");
	} else if (signal == SIGSYS) {
		copy_text(ending.reason, REASON_LIMIT
		          "its monitor made a forbidden system call, which the kernel's log names");
	} else if (signal) {
		snprintf(ending.reason, sizeof(ending.reason), "killed by signal %d", signal);
	}
	return ending;
}

void members_note_death(struct keeper *keeper, pid_t pid, int status)
{
	struct member_entry *member = members_find(keeper, pid);

	if (member && !record_has_ending(member->record)) {
		struct ending ending = explain_death(keeper, member, status);

		record_set_ending(member->record, &ending);
	}
	for (size_t i = 0; !member && i < keeper->member_count; i++)
		if (keeper->members[i].nat == pid)
			keeper->members[i].nat = 0;
	if (!member)
		trees_note_death(keeper, pid);
	members_release(keeper, member, true);
	cgroups_sweep(keeper->config.cgroups);
}

/* The keeper leads a session that no member can leave, so a pid outside it has gone to a stranger. */
static bool is_of_family(pid_t pid)
{
	return pid > 0 && getsid(pid) == getpid();
}

bool members_is_alive(pid_t pid)
{
	struct pollfd ended = { (int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0 };
	const bool alive = ended.fd >= 0 && poll(&ended, 1, 0) == 0 && is_of_family(pid);

	fd_close(&ended.fd);
	return alive;
}

void members_kill(pid_t pid)
{
	if (is_of_family(pid))
		kill(pid, SIGKILL);
}

/* Also checks on a VM that it has killed, since a stopped or stalled parent would not report the death. */
static void end_if_overdue(struct keeper *keeper, struct member_entry *member, int64_t now)
{
	if (member->deadline <= now) {
		if (member->overdue && !members_is_alive(member->pid)) {
			members_note_death(keeper, member->pid, SIGKILL);
			return;
		}
		member->overdue = true;
		member->deadline = now + CORPSE_CHECK_NS;
		members_kill(member->pid);
	}
	keeper->next_deadline = MIN(keeper->next_deadline, member->deadline);
}

int members_end_overdue(struct keeper *keeper)
{
	const int64_t ns_per_ms = NS_PER_SECOND / 1000;
	int64_t now;

	if (keeper->next_deadline == NO_DEADLINE)
		return -1;
	now = now_ns();
	if (keeper->next_deadline <= now) {
		keeper->next_deadline = NO_DEADLINE;
		for (size_t i = keeper->member_count; i--;)
			end_if_overdue(keeper, &keeper->members[i], now);
	}
	return (int)MIN((keeper->next_deadline - now) / ns_per_ms + 1, INT32_MAX);
}
