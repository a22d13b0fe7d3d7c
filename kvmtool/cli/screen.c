#include "cli/screen.h"

#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "base/util.h"
#include "client/relay.h"

#define GO_TO_TOP "\033[H"
#define CLEAR_LINE "\033[K"
#define CLEAR_BELOW "\033[J"

/* A background job leaves the keys alone, since touching them would stop the job. */
static bool take_keys(struct screen *screen)
{
	const pid_t foreground = tcgetpgrp(STDIN_FILENO);
	struct termios modes;
	sigset_t signals;

	if ((foreground > 0 && foreground != getpgrp()) || tcgetattr(STDIN_FILENO, &screen->saved) < 0)
		return false;
	relay_signals(&signals);
	screen->signals = signalfd(-1, &signals, SFD_CLOEXEC);
	if (screen->signals < 0)
		return false;
	sigprocmask(SIG_BLOCK, &signals, NULL);
	modes = screen->saved;
	modes.c_lflag &= ~(ICANON | ECHO);
	modes.c_cc[VMIN] = 1;
	tcsetattr(STDIN_FILENO, TCSANOW, &modes);
	return true;
}

void screen_open(struct screen *screen)
{
	*screen = (struct screen){ .is_terminal = isatty(STDOUT_FILENO), .signals = -1 };
	screen->reads_keys = screen->is_terminal && take_keys(screen);
	setvbuf(stdout, NULL, _IOFBF, 0);
}

void screen_begin(struct screen *screen)
{
	struct winsize size = { 0 };

	if (screen->is_terminal) {
		ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
		fputs(GO_TO_TOP, stdout);
	} else if (screen->has_shown) {
		putchar('\n');
	}
	screen->rows = size.ws_row;
	screen->columns = size.ws_col;
	screen->rows_used = 0;
	screen->lines_left_out = 0;
	screen->has_shown = true;
}

/* It counts bytes, so a line with wider characters is cut early, but never in the middle of one. */
static void put_line(const struct screen *screen, const char *line)
{
	int length = (int)strlen(line);

	if (screen->columns)
		length = MIN(length, screen->columns);
	while (length && (line[length] & 0xc0) == 0x80)
		length--;
	printf("%s%.*s\n", screen->is_terminal ? CLEAR_LINE : "", length, line);
}

/* One row is kept for the count of the others, and one for the cursor. */
void screen_line(struct screen *screen, const char *format, ...)
{
	va_list arguments;
	char line[512];

	if (screen->rows && screen->rows_used + 2 >= screen->rows) {
		screen->lines_left_out++;
		return;
	}
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	put_line(screen, line);
	screen->rows_used++;
}

void screen_end(struct screen *screen)
{
	if (screen->lines_left_out)
		printf(CLEAR_LINE "and %ld more\n", screen->lines_left_out);
	if (screen->is_terminal)
		fputs(CLEAR_BELOW, stdout);
	fflush(stdout);
}

bool screen_wait(struct screen *screen, int64_t time_ns)
{
	struct pollfd watched[] = {
		{ screen->signals, POLLIN, 0 },
		{ screen->reads_keys ? STDIN_FILENO : -1, POLLIN, 0 },
		{ STDOUT_FILENO, 0, 0 },
	};
	const int64_t end = now_ns() + time_ns;
	struct signalfd_siginfo signal;
	char key;

	for (int64_t left = MAX(time_ns, 1); left > 0; left = end - now_ns()) {
		ppoll(watched, ARRAY_SIZE(watched),
		      &(struct timespec){ left / NS_PER_SECOND, left % NS_PER_SECOND }, NULL);
		if (watched[0].revents && read(screen->signals, &signal, sizeof(signal)) == sizeof(signal))
			screen->caught = (int)signal.ssi_signo;
		if (screen->caught || watched[2].revents ||
		    (watched[1].revents && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q')))
			return false;
	}
	return !ferror(stdout);
}

void screen_close(struct screen *screen)
{
	if (screen->reads_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved);
	if (screen->caught)
		die_by_signal(screen->caught);
}
