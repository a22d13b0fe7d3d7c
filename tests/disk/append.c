/* append FILE TEXT: one write to a file that is open with O_APPEND and O_DSYNC, which busybox cannot make. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	const int fd = argc == 3 ? open(argv[1], O_WRONLY | O_CREAT | O_APPEND | O_DSYNC, 0644) : -1;

	return fd < 0 || write(fd, argv[2], strlen(argv[2])) != (ssize_t)strlen(argv[2]);
}
