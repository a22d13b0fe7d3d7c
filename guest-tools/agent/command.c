#include "command.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>

#include "descendants.h"

/* The group comes first since that takes one call, and needs no memory. */
void command_kill(const struct command *command)
{
	kill(-command->pid, SIGKILL);
	descendants_kill();
}

int command_reap(const struct command *command)
{
	struct signalfd_siginfo signal;
	int status, commands = -1;
	pid_t pid;

	(void)!read(command->exits, &signal, sizeof(signal));
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		if (pid == command->pid)
			commands = status;
	return commands;
}

void command_resize(const struct command *command, const char payload[4])
{
	uint16_t size[2];

	memcpy(size, payload, sizeof(size));
	if (command->has_terminal)
		ioctl(command->outputs[0], TIOCSWINSZ, &(struct winsize){ size[0], size[1], 0, 0 });
}

void command_close_input(struct command *command)
{
	if (command->input >= 0)
		close(command->input);
	command->input = -1;
}

/* A terminal has only its end-of-file character, the first of which just ends a line that was begun. */
size_t command_accept_input(struct command *command, char *bytes, size_t size)
{
	const bool mid_line = command->mid_line;
	struct termios modes;

	command->mid_line = size && !strchr("\r\n", bytes[size - 1]);
	if (size)
		return size;
	if (command->has_terminal && tcgetattr(command->input, &modes) == 0) {
		memset(bytes, modes.c_cc[VEOF], 2);
		return mid_line && modes.c_lflag & ICANON ? 2 : 1;
	}
	command_close_input(command);
	return 0;
}

size_t command_feed(struct command *command, const char *bytes, size_t size)
{
	const ssize_t count = write(command->input, bytes, size);

	if (count > 0)
		return count;
	if (errno == EAGAIN)
		return 0;
	command_close_input(command);
	return size;
}
