#include "base/tap_device.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"

#define TUN_DEVICE "/dev/net/tun"

static int open_tap(const char *device, const char *name, bool bare_frames)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | (bare_frames ? 0 : IFF_VNET_HDR) };
	int fd = open(device, O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), cause;

	copy_text(request.ifr_name, name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) == 0)
		return fd;
	cause = errno;
	close(fd);
	errno = cause;
	return -1;
}

static int make_tap(bool bare_frames, struct error *error)
{
	int fd = open_tap(TUN_DEVICE, "tap%d", bare_frames);

	if (fd >= 0)
		return fd;
	if (errno == EPERM || errno == EACCES || errno == ENOENT || errno == ENODEV)
		return fail(error,
		            "cannot make a tap: %s; that takes " TUN_DEVICE
		            " and CAP_NET_ADMIN, and mode=user neither",
		            strerror(errno));
	return fail_errno(error, "cannot make a tap");
}

int tap_device_open(const char *tapif, struct error *error)
{
	const bool is_path = strchr(tapif, '/');
	int fd;

	if (!is_path && !if_nametoindex(tapif))
		return fail(error,
		            "--network: there is no tap '%.100s'; make it with ip tuntap, or leave tapif out",
		            tapif);
	fd = open_tap(is_path ? tapif : TUN_DEVICE, is_path ? "" : tapif, false);
	if (fd < 0)
		return fail(
			error,
			"--network: cannot open the tap '%.100s': %s; name one that is yours and not in use",
			tapif, strerror(errno));
	return fd;
}

int tap_device_examine(int fd, struct ifreq *found)
{
	*found = (struct ifreq){ 0 };
	return ioctl(fd, TUNGETIFF, found) == 0 && found->ifr_flags & IFF_TAP ? 0 : -1;
}

static int set_address(int handle, struct ifreq request, unsigned long which, uint32_t address)
{
	struct sockaddr_in value = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(address) };

	memcpy(&request.ifr_addr, &value, sizeof(value));
	return ioctl(handle, which, &request);
}

static int bring_up(const char *name, uint32_t address, uint32_t netmask, struct error *error)
{
	struct ifreq request = { .ifr_flags = IFF_UP | IFF_BROADCAST | IFF_MULTICAST };
	int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), result = 0;

	copy_text(request.ifr_name, name);
	if (handle < 0 ||
	    (address && (set_address(handle, request, SIOCSIFADDR, address) < 0 ||
	                 set_address(handle, request, SIOCSIFNETMASK, netmask) < 0)) ||
	    ioctl(handle, SIOCSIFFLAGS, &request) < 0)
		result = fail_errno(error, "cannot bring %s up", name);
	fd_close(&handle);
	return result;
}

static int set_mac(int fd, const uint8_t mac[ETH_ALEN])
{
	struct ifreq request = { .ifr_hwaddr.sa_family = ARPHRD_ETHER };

	memcpy(request.ifr_hwaddr.sa_data, mac, ETH_ALEN);
	return memcmp(mac, (uint8_t[ETH_ALEN]){ 0 }, ETH_ALEN) ? ioctl(fd, SIOCSIFHWADDR, &request) : 0;
}

int tap_device_make(bool bare_frames, uint32_t address, uint32_t netmask, const uint8_t mac[ETH_ALEN],
                    struct error *error)
{
	int fd = make_tap(bare_frames, error);
	struct ifreq tap;

	if (fd < 0)
		return -1;
	if (tap_device_examine(fd, &tap) < 0 || set_mac(fd, mac) < 0)
		error_set_errno(error, "cannot set up the tap");
	else if (bring_up(tap.ifr_name, address, netmask, error) == 0)
		return fd;
	close(fd);
	return -1;
}
