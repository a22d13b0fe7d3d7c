#include "family/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "devices/disk/disk.h"
#include "family/line.h"
#include "family/lineage.h"
#include "family/prune.h"

enum { ENDINGS_BETWEEN_PRUNINGS = 1000, SETTLE_RETRY_MS = 10 };

struct ward {
	pid_t pid;
	int record;
	uint32_t serial;
	char name[NAME_SIZE];
};

struct keeper {
	int home, line, lineage;
	uint64_t family;
	uint32_t next_serial, endings;
	uint32_t clones, max_clones;
	struct ward *wards; /* the live members */
	size_t ward_count;

	/* The record of the last member to end stays locked until the images are whole. */
	const struct virtio_bus *devices;
	int last_record;
	struct error unmerged;
};

pid_t peek_dead_child(int32_t *status)
{
	siginfo_t child = { 0 };

	if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) < 0)
		return -1;
	*status = child.si_code == CLD_EXITED ? W_EXITCODE(child.si_status, 0) : child.si_status;
	return child.si_pid;
}

/* In a child with a lock of its own, since reading thousands of records would hold up forks. */
static void prune_in_background(const struct keeper *keeper)
{
	int home;

	if (fork() != 0)
		return;
	home = openat(keeper->home, ".", O_RDONLY | O_DIRECTORY);
	fd_close_others(&home, 1);
	prune_home(home);
	_exit(0);
}

static int fail_taken(const char *name, struct error *error)
{
	return fail(error, "the name '%s' is taken by a live VM; stop it, or choose another", name);
}

/* A socket that accepts connections without a record belongs to some other kvmtool. */
static int remove_stale_socket(int home, const char *name, struct error *error)
{
	int fd;

	if (faccessat(home, home_file(name, SOCKET_SUFFIX).text, F_OK, 0) < 0)
		return 0;
	fd = home_connect(home, name, SOCKET_SUFFIX);
	if (fd >= 0 || errno == EAGAIN) {
		fd_close(&fd);
		return fail_taken(name, error);
	}
	if (errno != ECONNREFUSED && errno != ENOENT)
		return fail_errno(error, "cannot tell whether the name '%s' is free", name);
	unlinkat(home, home_file(name, SOCKET_SUFFIX).text, 0);
	return 0;
}

/* A record that cannot be read leaves the socket to decide. */
static int check_name_is_free(int home, const char *name, struct error *error)
{
	struct record record;
	struct error ignored;
	int fd;

	if (name_check(name, error) < 0)
		return -1;
	fd = record_open(home, name, &record, &ignored);
	if (fd >= 0) {
		close(fd);
		if (!record.ending.at)
			return fail_taken(name, error);
	}
	return remove_stale_socket(home, name, error);
}

static int check_limit(const struct keeper *keeper, uint32_t count, struct error *error)
{
	if (count <= keeper->max_clones - keeper->clones)
		return 0;
	error_set(error,
	          "%u more clones would pass the limit of %u, with %u live; end some, or raise --max-clones",
	          count, keeper->max_clones, keeper->clones);
	error->code = EDQUOT;
	return -1;
}

static int check_room(const struct keeper *keeper, const struct line_message *message, struct error *error)
{
	int result = check_limit(keeper, message->count, error);
	char name[NAME_SIZE];

	home_lock(keeper->home);
	for (uint32_t index = 1; result == 0 && *message->name && index <= message->count; index++) {
		result = name_numbered(name, message->name, index, error);
		if (result == 0)
			result = check_name_is_free(keeper->home, name, error);
	}
	home_unlock(keeper->home);
	return result;
}

/* The socket comes first, so that whoever finds a live record can also connect. */
static int create_files(int home, struct record *record, int fds[2], struct error *error)
{
	if (check_name_is_free(home, record->name, error) < 0)
		return -1;
	fds[1] = home_listen(home, record->name, SOCKET_SUFFIX, error);
	if (fds[1] < 0)
		return -1;
	fds[0] = record_create(home, record, error);
	if (fds[0] >= 0)
		return 0;
	unlinkat(home, home_file(record->name, SOCKET_SUFFIX).text, 0);
	fd_close(&fds[1]);
	return -1;
}

static void free_name(const struct keeper *keeper, int *record)
{
	if (*record < 0)
		return;
	home_lock(keeper->home);
	record_unlock(*record);
	home_unlock(keeper->home);
	fd_close(record);
}

/* Returns false while an image has readers: a clone that is yet to join, a pool's members or an export. */
static bool settle(struct keeper *keeper)
{
	struct ending ending = { .at = clock_ns(CLOCK_REALTIME), .status = EXIT_FATAL };

	if (!disks_settle(keeper->devices, &keeper->unmerged))
		return false;
	if (*keeper->unmerged.text && keeper->last_record >= 0) {
		snprintf(ending.reason, sizeof(ending.reason), REASON_UNMERGED "%.*s",
		         (int)(sizeof(ending.reason) - sizeof(REASON_UNMERGED)), keeper->unmerged.text);
		record_set_ending(keeper->last_record, &ending);
	}
	free_name(keeper, &keeper->last_record);
	return true;
}

/* On success `fds` holds the record and the listener. */
static int admit(struct keeper *keeper, pid_t pid, const struct line_message *message,
                 struct line_answer *answer, int fds[2])
{
	struct record record = { .family = keeper->family, .serial = keeper->next_serial, .pid = pid };
	struct error *error = &answer->error;
	struct ward *ward;
	int result;

	copy_text(record.source, message->source);
	if (*message->name)
		copy_text(record.name, message->name);
	else
		snprintf(record.name, sizeof(record.name), "guest-%d", pid);
	if (record.serial &&
	    (check_limit(keeper, 1, error) < 0 ||
	     lineage_add(keeper->home, &keeper->lineage, &record, message->source_serial, error) < 0))
		return -1;
	home_lock(keeper->home);
	result = create_files(keeper->home, &record, fds, error);
	home_unlock(keeper->home);
	if (result < 0)
		return -1;

	free_name(keeper, &keeper->last_record);
	ward = &keeper->wards[keeper->ward_count++];
	*ward = (struct ward){ .pid = pid, .record = fds[0], .serial = record.serial };
	copy_text(ward->name, record.name);
	copy_text(answer->name, record.name);
	answer->serial = keeper->next_serial++;
	keeper->clones += record.serial > 0;
	return 0;
}

static struct ward *find_ward(const struct keeper *keeper, pid_t pid)
{
	for (size_t i = 0; i < keeper->ward_count; i++)
		if (keeper->wards[i].pid == pid)
			return &keeper->wards[i];
	return NULL;
}

/* The record's lock goes last: until then nobody else can take the name. */
static void release(struct keeper *keeper, struct ward *ward, bool keep_record)
{
	if (!ward)
		return;
	home_lock(keeper->home);
	unlinkat(keeper->home, home_file(ward->name, SOCKET_SUFFIX).text, 0);
	unlinkat(keeper->home, home_file(ward->name, VSOCK_SUFFIX).text, 0);
	if (!keep_record)
		unlinkat(keeper->home, home_file(ward->name, RECORD_SUFFIX).text, 0);
	home_unlock(keeper->home);
	if (keeper->ward_count == 1)
		keeper->last_record = ward->record;
	else
		free_name(keeper, &ward->record);
	keeper->clones -= ward->serial > 0;
	*ward = keeper->wards[--keeper->ward_count];
	if (++keeper->endings % ENDINGS_BETWEEN_PRUNINGS == 0)
		prune_in_background(keeper);
}

static void note_death(struct keeper *keeper, pid_t pid, int status)
{
	struct ending ending = { .at = clock_ns(CLOCK_REALTIME), .status = EXIT_FATAL };
	struct ward *ward = find_ward(keeper, pid);

	if (WIFSIGNALED(status)) {
		ending.status = EXIT_SIGNAL_BASE + WTERMSIG(status);
		snprintf(ending.reason, sizeof(ending.reason), "killed by signal %d", WTERMSIG(status));
	} else {
		snprintf(ending.reason, sizeof(ending.reason), "the monitor failed");
	}
	if (ward && !record_has_ending(ward->record))
		record_set_ending(ward->record, &ending);
	release(keeper, ward, true);
}

static void serve(struct keeper *keeper, const struct line_message *message, pid_t sender, int asker)
{
	struct line_answer answer = { 0 };
	int fds[2] = { -1, -1 };

	switch (message->kind) {
	case LINE_CHECK:
		answer.refused = check_room(keeper, message, &answer.error) < 0;
		break;
	case LINE_JOIN:
		answer.refused = asker < 0 || admit(keeper, sender, message, &answer, fds) < 0;
		break;
	case LINE_WITHDRAW:
	case LINE_LEAVE:
		release(keeper, find_ward(keeper, sender), message->kind == LINE_LEAVE);
		break;
	case LINE_REAPED:
		note_death(keeper, message->pid, message->status);
		break;
	default:
		break;
	}
	if (asker >= 0)
		fd_send(asker, &answer, sizeof(answer), fds, fds[0] < 0 ? 0 : 2);
	fd_close(&fds[1]);
}

static void drain_line(struct keeper *keeper)
{
	struct line_message message;
	struct fd_parcel parcel;
	ssize_t size;

	while ((size = fd_receive(keeper->line, &message, sizeof(message), &parcel, MSG_DONTWAIT)) > 0) {
		terminate_text(message.name);
		terminate_text(message.source);
		if (size == sizeof(message))
			serve(keeper, &message, parcel.sender, parcel.fds[0]);
		for (size_t i = 0; i < parcel.count; i++)
			close(parcel.fds[i]);
	}
	if (size == 0)
		fd_close(&keeper->line);
}

static noreturn void keep(struct keeper *keeper, int signals)
{
	for (;;) {
		struct pollfd watched[] = { { keeper->line, POLLIN, 0 }, { signals, POLLIN, 0 } };
		struct signalfd_siginfo signal;
		int32_t status;
		pid_t child;

		poll(watched, ARRAY_SIZE(watched),
		     keeper->last_record < 0 || settle(keeper) ? -1 : SETTLE_RETRY_MS);
		drain_line(keeper);
		if (!watched[1].revents || read(signals, &signal, sizeof(signal)) < 0)
			continue;
		while ((child = peek_dead_child(&status)) > 0) {
			/* What the child said before it died comes first. */
			drain_line(keeper);
			note_death(keeper, child, status);
			waitpid(child, NULL, 0);
		}
		if (child < 0)
			break;
	}
	while (!settle(keeper))
		poll(NULL, 0, SETTLE_RETRY_MS);
	_exit(0);
}

int keeper_start(const struct keeper_config *config, struct error *error)
{
	struct keeper keeper = { .home = config->home,
		                 .lineage = -1,
		                 .max_clones = config->max_clones,
		                 .devices = config->devices,
		                 .last_record = -1 };
	struct fd_list held = { 0 };
	const int yes = 1;
	int pair[2], signals;
	sigset_t deaths;
	pid_t first;

	if (disks_begin(config->devices, error) < 0)
		return -1;
	sigemptyset(&deaths);
	sigaddset(&deaths, SIGCHLD);
	if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
	    getrandom(&keeper.family, sizeof(keeper.family), 0) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 ||
	    setsockopt(pair[0], SOL_SOCKET, SO_PASSCRED, &yes, sizeof(yes)) < 0 ||
	    (signals = signalfd(-1, &deaths, SFD_CLOEXEC)) < 0 || (first = fork()) < 0)
		return fail_errno(error, "cannot start the family's keeper");
	if (first == 0) {
		close(pair[0]);
		close(signals);
		close(config->home);
		fd_close(&(int){ config->anchor });
		return pair[1];
	}

	keeper.line = pair[0];
	keeper.wards = calloc((size_t)keeper.max_clones + 1, sizeof(*keeper.wards));
	if (!keeper.wards) {
		kill(first, SIGKILL);
		return fail_errno(error, "cannot start the family's keeper");
	}
	prctl(PR_SET_NAME, "lkvm-keeper");
	umask(0077);
	(void)!chdir("/");
	fd_list_add(&held, keeper.home);
	fd_list_add(&held, keeper.line);
	fd_list_add(&held, signals);
	fd_list_add(&held, config->anchor);
	disks_keep(config->devices, &held);
	fd_list_close_others(&held);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fd_silence(fd);
	prune_in_background(&keeper);
	keep(&keeper, signals);
}
