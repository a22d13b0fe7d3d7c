/* Joins this process's stdin and stdout to a VM's console. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

struct relay {
	int socket, record;
	uint64_t cursor; /* the next byte of the log to print */
	bool input, output;
	bool can_detach; /* with Ctrl-A d */
	bool lost_output;
	int signal; /* set on RELAY_SIGNALLED */
};

enum relay_end { RELAY_VM_ENDED, RELAY_STOP_KEY, RELAY_DETACHED, RELAY_SIGNALLED };

/* The signals that end a relay. The caller blocks them. */
void relay_signals(sigset_t *set);

/* Leaves the terminal as it found it. On RELAY_VM_ENDED all output has been printed. */
enum relay_end relay_run(struct relay *relay);

/* Ends this process as the signal would have, had it not been blocked. */
_Noreturn void die_by_signal(int signal);
