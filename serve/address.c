#include "address.h"

#include <errno.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <nss.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/diag.h"
#include "base/error.h"
#include "base/options.h"
#include "base/util.h"

static struct addrinfo *resolve(const char *flag, const char *address)
{
	const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
	const bool bracketed = colon && *address == '[' && colon[-1] == ']';
	const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	char host[NI_MAXHOST] = "127.0.0.1";
	struct addrinfo *found;
	int code;

	if (colon)
		snprintf(host, sizeof(host), "%.*s", (int)(colon - address) - 2 * bracketed,
		         address + bracketed);
	if (!*host || (!bracketed && strchr(host, ':')) || !*port || port[strspn(port, "0123456789")] ||
	    strtoul(port, NULL, 10) > UINT16_MAX)
		usage_error(&(struct syntax){ .command = "serve" },
		            "--%s takes an address such as 8080, 0.0.0.0:8080 or [::1]:8080, not '%s'", flag,
		            address);
	/* The static build, which has no loader, cannot use the host's other name services. */
	if (!getauxval(AT_BASE))
		__nss_configure_lookup("hosts", "files dns");
	code = getaddrinfo(host, port, &hints, &found);
	if (code)
		die(EXIT_FATAL, "cannot look up '%s': %s; give --%s an address of this host", host,
		    gai_strerror(code), flag);
	return found;
}

static void resume(evutil_socket_t fd, short events, void *listener)
{
	(void)fd, (void)events;
	evconnlistener_enable(listener);
}

/* A listener that cannot accept would make the loop spin. */
static void rest(struct evconnlistener *listener, void *context)
{
	struct error error;

	(void)context;
	error_set_errno(&error, "cannot accept a connection");
	diag(DIAG_INFO, DIAG_WARNING, "%s", error.text);
	evconnlistener_disable(listener);
	event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener,
	                &(struct timeval){ .tv_sec = 1 });
}

struct evconnlistener *address_listen(struct event_base *base, const char *flag, const char *address)
{
	const unsigned int options = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
	struct addrinfo *found = resolve(flag, address);
	struct evconnlistener *listener = NULL;

	for (const struct addrinfo *at = found; at && !listener && (at == found || errno != EADDRINUSE);
	     at = at->ai_next)
		listener = evconnlistener_new_bind(base, NULL, NULL, options, SOMAXCONN, at->ai_addr,
		                                   (int)at->ai_addrlen);
	if (!listener)
		die(EXIT_FATAL, "cannot listen on %s: %s; give --%s another address", address,
		    strerror(errno), flag);
	freeaddrinfo(found);
	setsockopt(evconnlistener_get_fd(listener), IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	evconnlistener_set_error_cb(listener, rest);
	return listener;
}

struct address_text address_describe(struct evconnlistener *listener)
{
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
	struct sockaddr_storage bound = { 0 };
	socklen_t size = sizeof(bound);
	struct address_text address;

	getsockname(evconnlistener_get_fd(listener), (struct sockaddr *)&bound, &size);
	getnameinfo((struct sockaddr *)&bound, size, host, sizeof(host), port, sizeof(port),
	            NI_NUMERICHOST | NI_NUMERICSERV);
	snprintf(address.text, sizeof(address.text), bound.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
	         port);
	return address;
}

void socket_set_abortive(int fd, bool abortive)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = abortive }, sizeof(struct linger));
}
