#include "system.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "../cover.h"
#include "ending.h"

#define RESOLVER_FILE "/etc/resolv.conf"
#define HOST_NAME "hyperfork"

char *read_line(const char *path)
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

void mount_kernel_file_systems(void)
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
void make_writable(bool keep_read_only)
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
void take_console(void)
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
void raise_loopback(void)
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
void name_host(void)
{
	char name[INET_ADDRSTRLEN];
	struct in_addr address;

	if (gethostname(name, sizeof(name)) == 0 &&
	    (strcmp(name, "(none)") == 0 || inet_pton(AF_INET, name, &address)) &&
	    sethostname(HOST_NAME, strlen(HOST_NAME)) < 0)
		complain("set", "the host name");
}

/* The kernel lists what it learned from `ip=` in the resolver's own format. */
void name_dns_servers(void)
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
