#pragma once

#include "vm/boot.h"

struct run_settings {
	struct boot_config boot; /* with no descriptor opened yet, and perhaps no name or kernel path */
	const char *kvm_path;
	unsigned int ttys; /* a bit for each UART that is to have a pty */
	long max_clones;
};

/* Exits on a bad flag. */
void run_flags_parse(struct run_settings *settings, int argc, char **argv);
