#include "keeper/keeper.h"

#include <linux/virtio_ids.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "family/prune.h"
#include "keeper/clients.h"
#include "keeper/clock_steps.h"
#include "keeper/disks.h"
#include "keeper/ranker.h"
#include "keeper/requests.h"
#include "keeper/tap_maker.h"

enum { RETRY_MS = 10 };

pid_t peek_dead_child(int32_t *status)
{
	siginfo_t child = { 0 };

	if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) < 0)
		return -1;
	*status = child.si_code == CLD_EXITED ? W_EXITCODE(child.si_status, 0) : child.si_status;
	return child.si_pid;
}

static int time_to_wait_ms(struct keeper *keeper)
{
	const bool must_retry =
		(keeper->last_record >= 0 && !members_settle(keeper)) || keeper->cannot_accept;
	const int most_ms = must_retry ? RETRY_MS : OOM_KILLS_EXPIRY_MS;
	const int ms = members_end_overdue(keeper);

	return ms < 0 ? most_ms : MIN(ms, most_ms);
}

static noreturn void keep(struct keeper *keeper, int signals)
{
	for (;;) {
		const int timeout_ms = time_to_wait_ms(keeper);
		struct pollfd *watched = keeper->watched;
		struct signalfd_siginfo signal;
		bool has_signal, has_clock_step;
		int32_t status;
		pid_t child;

		clients_close_finished(keeper);
		watched[WATCH_VMS] = (struct pollfd){ keeper->socket, POLLIN, 0 };
		watched[WATCH_SIGNALS] = (struct pollfd){ signals, POLLIN, 0 };
		watched[WATCH_CLOCK] = (struct pollfd){ keeper->clock_steps, POLLIN, 0 };
		clients_watch(keeper, watched + KEEPER_OWN_WATCHES);
		poll(watched, KEEPER_OWN_WATCHES + 1 + keeper->client_count, timeout_ms);
		has_signal = watched[WATCH_SIGNALS].revents;
		has_clock_step = watched[WATCH_CLOCK].revents;
		clients_serve(keeper, watched + KEEPER_OWN_WATCHES);
		oom_kills_expire(&keeper->own_kills);
		oom_kills_expire(&keeper->clone_kills);
		requests_serve(keeper);
		if (has_clock_step)
			clock_steps_announce(keeper, keeper->clock_steps);
		if (!has_signal || read(signals, &signal, sizeof(signal)) < 0)
			continue;
		while ((child = peek_dead_child(&status)) > 0) {
			/* What the child said before it died comes first. */
			requests_serve(keeper);
			members_note_death(keeper, child, status);
			waitpid(child, NULL, 0);
			members_end_overdue(keeper);
		}
		if (child < 0)
			break;
	}
	while (!members_settle(keeper))
		poll(NULL, 0, RETRY_MS);
	_exit(0);
}

static void let_go_of_caller(const struct keeper *keeper, int signals)
{
	const struct keeper_config *config = &keeper->config;
	const int needed[] = { config->home,
		               config->idle_vcpu,
		               config->owner,
		               config->cgroups->folder,
		               config->confinement->scratch_lock,
		               keeper->socket,
		               keeper->tap_maker,
		               keeper->clock_steps,
		               keeper->ranker,
		               keeper->own_kills.counts,
		               keeper->clone_kills.counts,
		               signals };
	struct fd_list held = { 0 };

	prctl(PR_SET_NAME, "lkvm-keeper");
	umask(0177);
	(void)!chdir("/");
	for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
		fd_list_add(&held, needed[i]);
	disks_keep(config->devices, &held);
	fd_list_close_others(&held);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fd_silence(fd);
}

/* The ranker and the tap maker come before the keeper's confinement, which they must not inherit. */
static pid_t fork_first_member(struct keeper *keeper, int ends[2], int *signals, struct error *error)
{
	const int yes = 1;
	sigset_t deaths;
	pid_t first;

	sigemptyset(&deaths);
	sigaddset(&deaths, SIGCHLD);
	if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
	    getrandom(&keeper->family, sizeof(keeper->family), 0) < 0)
		return fail_errno(error, "cannot start the family's keeper");
	if ((keeper->ranker = ranker_start(keeper->config.confinement, error)) < 0 ||
	    tap_maker_start(keeper->config.devices, &keeper->tap_maker, error) < 0 ||
	    confine_keeper_files(keeper->config.confinement, error) < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ||
	    setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &yes, sizeof(yes)) < 0 ||
	    (*signals = signalfd(-1, &deaths, SFD_CLOEXEC)) < 0 || (first = fork()) < 0)
		return fail_errno(error, "cannot start the family's keeper");
	return first;
}

int keeper_start(const struct keeper_config *config, struct error *error)
{
	struct keeper keeper = { .config = *config,
		                 .lineage = -1,
		                 .listener = -1,
		                 .clone_kills.counts = -1,
		                 .next_deadline = NO_DEADLINE,
		                 .last_record = -1 };
	int ends[2], signals;
	bool failed;
	pid_t first = fork_first_member(&keeper, ends, &signals, error);

	if (first < 0)
		return -1;
	if (first == 0) {
		int keepers[] = { ends[0],      signals,           keeper.tap_maker,        keeper.ranker,
			          config->home, config->idle_vcpu, config->cgroups->folder, config->owner };

		for (size_t i = 0; i < ARRAY_SIZE(keepers); i++)
			fd_close(&keepers[i]);
		return ends[1];
	}

	keeper.socket = ends[0];
	keeper.members = calloc((size_t)config->max_clones + 1, sizeof(*keeper.members));
	keeper.watched = calloc(KEEPER_OWN_WATCHES + 1, sizeof(*keeper.watched));
	TAILQ_INIT(&keeper.clients);
	oom_kills_watch(&keeper.own_kills, -1);
	if (config->cgroups->folder >= 0)
		oom_kills_watch(&keeper.clone_kills, config->cgroups->folder);
	keeper.clock_steps = clock_steps_watch();
	failed = !keeper.members || !keeper.watched || keeper.clock_steps < 0 ||
	         (config->owner >= 0 && clients_add_first_owner(&keeper, config->owner) < 0);
	if (failed)
		error_set_errno(error, "cannot start the family's keeper");
	if (failed || confine_keeper_calls(config->confinement, error) < 0) {
		kill(first, SIGKILL);
		free(keeper.members);
		free(keeper.watched);
		return -1;
	}
	let_go_of_caller(&keeper, signals);
	prune_in_background(config->home);
	keep(&keeper, signals);
}
