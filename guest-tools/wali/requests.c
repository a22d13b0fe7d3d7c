#include "requests.h"

#include <asm/termbits.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#include "files.h"
#include "kernel.h"
#include "memory.h"

enum { NUMBER, TASK_NAME_SIZE = 16, FIRST_NETFILTER_OPTION = 64, LAST_IP6TABLES_OPTION = 69 };

/* The requests from `first` to `last` take a number, or a pointer to `size` bytes that hold no pointer. */
struct request {
	uint32_t first, last, size;
};

/* clang-format off */
#define ONE(request, size) { request, request, size }
#define FIND(table, request) find(table, sizeof(table) / sizeof(*(table)), request)

static const struct request ioctls[] = {
	{ TCGETS, TCSETSF, sizeof(struct termios) },
	{ TCSBRK, TIOCSCTTY, NUMBER },
	{ TIOCGPGRP, TIOCOUTQ, sizeof(int) },
	{ TIOCGWINSZ, TIOCSWINSZ, sizeof(struct winsize) },
	{ TIOCMGET, FIONREAD, sizeof(int) },
	{ TIOCPKT, FIONBIO, sizeof(int) },
	{ FIONCLEX, FIOCLEX, NUMBER },
	{ FIOSETOWN, SIOCATMARK, sizeof(int) },
	{ SIOCGIFFLAGS, SIOCSIFHWADDR, sizeof(struct ifreq) },
	ONE(TIOCNOTTY, NUMBER),
	ONE(TIOCGSID, sizeof(int)),
	ONE(TIOCGPTN, sizeof(int)),
	ONE(TIOCSPTLCK, sizeof(int)),
	ONE(FIOASYNC, sizeof(int)),
	ONE(SIOCGIFNAME, sizeof(struct ifreq)),
	ONE(SIOCGIFHWADDR, sizeof(struct ifreq)),
	ONE(SIOCGIFINDEX, sizeof(struct ifreq)),
	ONE(TUNSETIFF, sizeof(struct ifreq)),
	ONE(BLKSSZGET, sizeof(int)),
	ONE(BLKGETSIZE64, sizeof(uint64_t)),
	ONE(FICLONE, NUMBER),
};

static const struct request fcntls[] = {
	{ F_DUPFD, F_SETFL, NUMBER },
	{ F_GETLK, F_SETLKW, sizeof(struct flock) },
	{ F_SETOWN, F_GETSIG, NUMBER },
	{ F_SETOWN_EX, F_GETOWN_EX, sizeof(struct f_owner_ex) },
	{ F_OFD_GETLK, F_OFD_SETLKW, sizeof(struct flock) },
	{ F_SETLEASE, F_NOTIFY, NUMBER },
	{ F_DUPFD_CLOEXEC, F_GET_SEALS, NUMBER },
};

static const struct request prctls[] = {
	ONE(PR_SET_PDEATHSIG, NUMBER),
	ONE(PR_GET_PDEATHSIG, sizeof(int)),
	{ PR_GET_DUMPABLE, PR_SET_DUMPABLE, NUMBER },
	{ PR_GET_KEEPCAPS, PR_SET_KEEPCAPS, NUMBER },
	{ PR_SET_NAME, PR_GET_NAME, TASK_NAME_SIZE },
	ONE(PR_GET_SECCOMP, NUMBER),
	{ PR_CAPBSET_READ, PR_CAPBSET_DROP, NUMBER },
	{ PR_GET_SECUREBITS, PR_GET_TIMERSLACK, NUMBER },
	ONE(PR_SET_CHILD_SUBREAPER, NUMBER),
	ONE(PR_GET_CHILD_SUBREAPER, sizeof(int)),
	{ PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS, NUMBER },
	{ PR_SET_THP_DISABLE, PR_GET_THP_DISABLE, NUMBER },
	ONE(PR_CAP_AMBIENT, NUMBER),
};
/* clang-format on */

static const struct request *find(const struct request *table, size_t count, uint32_t request)
{
	for (size_t i = 0; i < count; i++)
		if (request >= table[i].first && request <= table[i].last)
			return &table[i];
	return NULL;
}

/* A driver may take for a pointer what is a number to others, so a number has only 32 bits: the runtime is
 * above those. */
static long operand(const struct request *request, long given)
{
	return request->size == NUMBER ? (uint32_t)given : memory_pointer(given, request->size);
}

long call_ioctl(long *a)
{
	const struct request *request = FIND(ioctls, a[1]);

	return request ? KERNEL(ioctl, a[0], a[1], operand(request, a[2])) : -ENOTTY;
}

long call_fcntl(long *a)
{
	const struct request *request = FIND(fcntls, a[1]);
	int command = a[1];
	long result;

	if (!request)
		return -EINVAL;
	result = KERNEL(fcntl, a[0], command,
	                command == F_SETFL ? open_flags_to_host(a[2]) : operand(request, a[2]));
	return command == F_GETFL && result >= 0 ? open_flags_to_module(result) : result;
}

long call_prctl(long *a)
{
	const struct request *request = FIND(prctls, a[0]);

	if (!request)
		return -EINVAL;
	if (request->size != NUMBER)
		a[1] = (int)a[0] == PR_SET_NAME ? memory_string(a[1]) : operand(request, a[1]);
	return kernel_call(SYS_prctl, a);
}

/* The fourth argument is a timeout or a count, and only some operations read the fifth. */
long call_futex(long *a)
{
	switch ((int)a[1] & FUTEX_CMD_MASK) {
	case FUTEX_WAIT:
	case FUTEX_WAIT_BITSET:
	case FUTEX_WAIT_REQUEUE_PI:
	case FUTEX_LOCK_PI:
	case FUTEX_LOCK_PI2:
		a[3] = memory_pointer(a[3], sizeof(struct timespec));
		break;
	default:
		if (((int)a[1] & FUTEX_CMD_MASK) > FUTEX_LOCK_PI2)
			return -ENOSYS;
	}
	a[4] = memory_pointer(a[4], sizeof(int));
	return kernel_call(SYS_futex, a);
}

/* RDS has pointers in its control messages. */
long call_socket(long *a)
{
	return (int)a[0] == AF_RDS ? -EAFNOSUPPORT : kernel_call(SYS_socket, a);
}

static bool holds_no_pointer(int level, int option)
{
	switch (level) {
	case SOL_SOCKET:
		return option != SO_ATTACH_FILTER && option != SO_ATTACH_REUSEPORT_CBPF;
	case IPPROTO_IP:
		return option < FIRST_NETFILTER_OPTION;
	case IPPROTO_IPV6:
		return option < FIRST_NETFILTER_OPTION || option == IPV6_RECVTCLASS ||
		       option == IPV6_TCLASS || option > LAST_IP6TABLES_OPTION;
	case IPPROTO_TCP:
		return option != TCP_ZEROCOPY_RECEIVE;
	case SOL_PACKET:
		return option != PACKET_FANOUT_DATA;
	default:
		return level == IPPROTO_UDP || level == IPPROTO_ICMPV6 || level == SOL_RAW ||
		       level == SOL_NETLINK;
	}
}

static long attach_filter(const long *a)
{
	struct {
		uint16_t count;
		uint32_t instructions;
	} given;
	struct sock_fprog program;

	if (a[4] != sizeof(given))
		return -EINVAL;
	if (memory_read(&given, a[3], sizeof(given)) < 0)
		return -EFAULT;
	program = (struct sock_fprog){ given.count,
		                       (void *)memory_pointer(given.instructions,
		                                              given.count * sizeof(struct sock_filter)) };
	return KERNEL(setsockopt, a[0], a[1], a[2], (long)&program, sizeof(program));
}

long call_setsockopt(long *a)
{
	if (!holds_no_pointer(a[1], a[2]))
		return (int)a[1] == SOL_SOCKET ? attach_filter(a) : -ENOPROTOOPT;
	a[3] = memory_pointer(a[3], a[4]);
	return a[3] == MEMORY_OUTSIDE ? -EFAULT : kernel_call(SYS_setsockopt, a);
}

long call_getsockopt(long *a)
{
	return holds_no_pointer(a[1], a[2]) ? kernel_call(SYS_getsockopt, a) : -ENOPROTOOPT;
}
