#include "devices/callers.h"

#include <errno.h>
#include <stddef.h>
#include <sys/socket.h>
#include <unistd.h>

/* No backlog is longer than the bound, which keeps a flood from holding us here. */
void callers_refuse(int listener)
{
	for (int i = 0; i <= SOMAXCONN; i++) {
		int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (caller >= 0)
			close(caller);
		else if (errno != ECONNABORTED)
			return;
	}
}
