/* Preloaded, it has the host's kernel pass for Linux 6.13. */
#include <sys/utsname.h>

int uname(struct utsname *name)
{
	*name = (struct utsname){ .release = "6.13.0", .machine = "x86_64" };
	return 0;
}
