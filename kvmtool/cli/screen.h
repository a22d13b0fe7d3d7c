/* The terminal, for a command that shows one picture after another. Anything else gets them in a row. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <termios.h>

struct screen {
	bool is_terminal, reads_keys;
	struct termios saved;
	int signals, caught;
	int rows, columns, rows_used; /* the first two are 0 where there is no limit */
	bool has_shown;
	long lines_left_out;
};

void screen_open(struct screen *screen);

/* A picture. Lines are cut to fit, and the last says how many had no room. */
void screen_begin(struct screen *screen);
void screen_line(struct screen *screen, const char *format, ...) __attribute__((format(printf, 2, 3)));
void screen_end(struct screen *screen);

/* Returns false if the user presses q, a signal comes, or nobody reads the output. */
bool screen_wait(struct screen *screen, int64_t time_ns);

/* Puts the terminal back. After a signal it ends the process by that. */
void screen_close(struct screen *screen);
