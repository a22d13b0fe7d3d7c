/* The init of every image: prepares the system, runs one command, and ends the VM with its status. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <net/if.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "cover.h"
#include "port.h"

/*
 * Written by the image builder: records "arg=WORD", "env=NAME=VALUE" and finally "cwd=PATH", each ended by a
 * NUL. It is the last file of an initramfs, so it is missing if the kernel ran out of room to unpack.
 */
#define COMMAND_FILE "/etc/hyperfork/command"
#define AGENT "/bin/hyperfork-agent"
#define RESOLVER_FILE "/etc/resolv.conf"
#define HOST_NAME "hyperfork"

enum { STATUS_INIT_FAILED = 125, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNAL = 128 };

struct words {
	char **list; /* ended by NULL */
	size_t count;
};

struct command {
	struct words argv;
	char *cwd;
};

static void complain(const char *action, const char *object)
{
	dprintf(STDERR_FILENO, "init: cannot %s %s: %s\n", action, object, strerror(errno));
}

static bool root_is_disk(void)
{
	struct statfs root;

	return statfs("/", &root) == 0 && root.f_type == EXT4_SUPER_MAGIC;
}

/* A disk is left clean only by a read-only remount, which fails while any process has a file open to write.
 */
static void release_disk(void)
{
	kill(-1, SIGKILL);
	while (wait(NULL) > 0)
		continue;
	if (mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL) < 0)
		complain("unmount", "the root disk");
}

static _Noreturn void end_vm(int status)
{
	if (root_is_disk())
		release_disk();
	sync();
	tcdrain(STDOUT_FILENO);
	hyperfork_done(status);
	if (status != 0)
		dprintf(STDERR_FILENO, "init: powering off with status %d\n", status);
	tcdrain(STDOUT_FILENO);
	reboot(RB_POWER_OFF);
	_exit(status);
}

static _Noreturn void fail(const char *action, const char *object)
{
	complain(action, object);
	end_vm(STATUS_INIT_FAILED);
}

static char *duplicate(const char *text)
{
	char *copy = strdup(text);

	if (!copy)
		fail("store", "the command");
	return copy;
}

static void words_add(struct words *words, const char *word)
{
	char **list = reallocarray(words->list, words->count + 2, sizeof(*list));

	if (!list)
		fail("store", "the command");
	list[words->count++] = duplicate(word);
	list[words->count] = NULL;
	words->list = list;
}

/* Returns the file's first line without its end, or NULL. The caller frees it. */
static char *read_line(const char *path)
{
	FILE *file = fopen(path, "re");
	char *line = NULL;
	size_t size = 0;

	if (!file)
		return NULL;
	if (getline(&line, &size, file) > 0) {
		line[strcspn(line, "\n")] = '\0';
	} else {
		free(line);
		line = NULL;
	}
	fclose(file);
	return line;
}

/* EBUSY means that the kernel has mounted it already, as it does /dev on a disk. */
static void mount_at(const char *path, const char *type, const char *options)
{
	mkdir(path, 0755);
	if (mount(type, path, type, MS_NOSUID, options) < 0 && errno != EBUSY)
		complain("mount", path);
}

static void link_at(const char *path, const char *target)
{
	if (symlink(target, path) < 0 && errno != EEXIST)
		complain("create", path);
}

static void mount_kernel_file_systems(void)
{
	mount_at("/dev", "devtmpfs", "mode=0755");
	mount_at("/proc", "proc", NULL);
	mount_at("/sys", "sysfs", NULL);
	mount_at("/dev/pts", "devpts", "mode=0620,ptmxmode=0666");
	mount_at("/dev/shm", "tmpfs", "mode=1777");
	link_at("/dev/fd", "/proc/self/fd");
	link_at("/dev/stdin", "fd/0");
	link_at("/dev/stdout", "fd/1");
	link_at("/dev/stderr", "fd/2");
}

/* The kernel mounts a disk read-only by default. /tmp needs a file system of its own only if it stays so. */
static void make_writable(bool keep_read_only)
{
	struct statvfs root;

	if (statvfs("/", &root) < 0 || !(root.f_flag & ST_RDONLY))
		return;
	if (keep_read_only || mount(NULL, "/", NULL, MS_REMOUNT, NULL) < 0)
		mount_at("/tmp", "tmpfs", "mode=1777");
}

/* /dev/console cannot be a controlling terminal, so this opens the device behind it. */
static int open_console(void)
{
	char *active = read_line("/sys/class/tty/console/active");
	char path[64];
	int console = -1;

	if (active) {
		const char *space = strrchr(active, ' ');

		snprintf(path, sizeof(path), "/dev/%s", space ? space + 1 : active);
		console = open(path, O_RDWR | O_NOCTTY);
		free(active);
	}
	if (console < 0)
		console = open("/dev/console", O_RDWR | O_NOCTTY);
	return console < 0 ? open("/dev/null", O_RDWR) : console;
}

/*
 * Init leads the console's session itself: when a leader exits the kernel hangs the terminal up, and discards
 * output that is still queued. The kernel's descriptors are replaced only once ours is open, since the last
 * close of a terminal discards its input.
 */
static void take_console(void)
{
	int console = open_console();

	if (console < 0)
		return;
	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		dup2(console, stream);
	if (console > STDERR_FILENO)
		close(console);
	setsid();
	ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	signal(SIGTTOU, SIG_IGN);
}

/* A kernel without networking has no loopback device, and needs none. */
static void raise_loopback(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
	int handle = socket(AF_INET, SOCK_DGRAM, 0);

	if (handle < 0)
		return;
	if (ioctl(handle, SIOCSIFFLAGS, &request) < 0)
		complain("bring up", request.ifr_name);
	close(handle);
}

/* With `ip=`, the kernel names a host that has no name after its address. */
static void name_host(void)
{
	char name[INET_ADDRSTRLEN];
	struct in_addr address;

	if (gethostname(name, sizeof(name)) == 0 &&
	    (strcmp(name, "(none)") == 0 || inet_pton(AF_INET, name, &address)) &&
	    sethostname(HOST_NAME, strlen(HOST_NAME)) < 0)
		complain("set", "the host name");
}

/* The kernel lists what it learned from `ip=` in the resolver's own format. */
static void name_dns_servers(void)
{
	char text[1024] = "";
	struct stat own;
	int fd = open("/proc/net/pnp", O_RDONLY);
	ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);

	if (fd >= 0)
		close(fd);
	if (size <= 0 || !strstr(text, "nameserver ") || (stat(RESOLVER_FILE, &own) == 0 && own.st_size > 0))
		return;
	fd = cover_open(RESOLVER_FILE, 0);
	for (char *rest = text, *line; fd >= 0 && (line = strsep(&rest, "\n"));)
		if (strstr(line, "nameserver ") == line || strstr(line, "domain ") == line)
			dprintf(fd, "%s\n", line);
	if (fd < 0 || close(fd) < 0)
		complain("write", RESOLVER_FILE);
}

/* Cuts the next word out of *rest, or returns NULL. Double quotes group, and are removed. */
static char *next_word(char **rest)
{
	char *word = *rest + strspn(*rest, " \t"), *from = word, *to = word;
	bool quoted = false;

	if (!*word)
		return NULL;
	for (; *from && (quoted || !strchr(" \t", *from)); from++) {
		if (*from == '"')
			quoted = !quoted;
		else
			*to++ = *from;
	}
	*rest = *from ? from + 1 : from;
	*to = '\0';
	return word;
}

/*
 * Collects the words after "--", and returns whether the root was asked to be read-only. Init's own arguments
 * will not do: the kernel puts every bare word that it does not know among them, unmarked.
 */
static bool read_kernel_command_line(struct words *argv)
{
	char *line = read_line("/proc/cmdline"), *rest = line, *word;
	bool read_only = false;

	if (!line)
		return false;
	while ((word = next_word(&rest)) && strcmp(word, "--") != 0) {
		if (strcmp(word, "ro") == 0 || strcmp(word, "rw") == 0)
			read_only = word[1] == 'o';
	}
	while ((word = next_word(&rest)))
		words_add(argv, word);
	free(line);
	return read_only;
}

static void set_variable(char *assignment)
{
	const char *name = strsep(&assignment, "=");

	if (assignment && setenv(name, assignment, 1) < 0)
		fail("set", name);
}

/* Applies the image's environment, and fills in the directory and, unless there are some, the arguments. */
static void read_image_command(struct command *command)
{
	const bool replaced = command->argv.count > 0;
	const size_t tag = strlen("arg=");
	FILE *file = fopen(COMMAND_FILE, "re");
	char *record = NULL;
	size_t size = 0;

	while (file && getdelim(&record, &size, '\0', file) > 0) {
		if (strncmp(record, "arg=", tag) == 0 && !replaced)
			words_add(&command->argv, record + tag);
		else if (strncmp(record, "env=", tag) == 0)
			set_variable(record + tag);
		else if (strncmp(record, "cwd=", tag) == 0 && !command->cwd)
			command->cwd = duplicate(record + tag);
	}
	free(record);
	if (file)
		fclose(file);
	if (!command->argv.count || !command->cwd) {
		dprintf(STDERR_FILENO, "init: the image is incomplete; give the VM more memory with -m\n");
		end_vm(STATUS_INIT_FAILED);
	}
}

static _Noreturn void become(const struct command *command)
{
	int status;

	setpgid(0, 0);
	tcsetpgrp(STDIN_FILENO, getpid());
	signal(SIGTTOU, SIG_DFL);
	if (chdir(command->cwd) < 0) {
		complain("enter", command->cwd);
		_exit(STATUS_CANNOT_RUN);
	}
	execvp(command->argv.list[0], command->argv.list);
	status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
	complain("run", command->argv.list[0]);
	_exit(status);
}

/* Its commands inherit the image's environment and folder. Nothing waits for it, and an image may lack it. */
static void start_agent(const struct command *command)
{
	if (fork() != 0)
		return;
	setsid();
	close(STDIN_FILENO);
	if (chdir(command->cwd) == 0 && execl(AGENT, AGENT, NULL) < 0 && errno != ENOENT)
		complain("run", AGENT);
	_exit(STATUS_CANNOT_RUN);
}

/* Reaps orphans until the command ends, and returns its status as a shell would. */
static int run(const struct command *command)
{
	pid_t child = fork(), ended;
	int status;

	if (child < 0)
		fail("start", command->argv.list[0]);
	if (child == 0)
		become(command);
	do {
		ended = wait(&status);
		if (ended < 0 && errno != EINTR)
			fail("wait for", command->argv.list[0]);
	} while (ended != child);
	return WIFSIGNALED(status) ? STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

int main(void)
{
	struct command command = { 0 };

	if (getpid() != 1) {
		dprintf(STDERR_FILENO,
		        "init: only the kernel starts this program; end the VM with /bin/done\n");
		return STATUS_INIT_FAILED;
	}
	mount_kernel_file_systems();
	take_console();
	make_writable(read_kernel_command_line(&command.argv));
	raise_loopback();
	name_host();
	name_dns_servers();
	read_image_command(&command);
	start_agent(&command);
	end_vm(run(&command));
}
