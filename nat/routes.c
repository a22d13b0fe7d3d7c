#include "routes.h"

#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

int routes_open(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
}

/* The kernel has answered by the time that send(2) returns. An address with no route counts as the host's. */
bool routes_lead_to_host(void *socket, uint32_t address)
{
	const int fd = *(const int *)socket;
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr attribute;
		uint32_t address;
	} message = {
		{ .nlmsg_len = sizeof(message), .nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST },
		{ .rtm_family = AF_INET, .rtm_dst_len = 32 },
		{ RTA_LENGTH(sizeof(address)), RTA_DST },
		htonl(address),
	};

	return send(fd, &message, sizeof(message), 0) < 0 ||
	       recv(fd, &message, sizeof(message), 0) != sizeof(message) ||
	       message.header.nlmsg_type != RTM_NEWROUTE || message.route.rtm_type != RTN_UNICAST;
}
