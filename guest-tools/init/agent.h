/* Keeps the agent running. An image may lack it, and nothing waits for it to start. */
#pragma once

#include <sys/types.h>
#include <time.h>

#include "../system/settings.h"

struct agent {
	const struct settings *settings;
	pid_t pid; /* -1 once there is to be none */
	int listener;
	time_t started;
	int short_lives; /* in a row */
};

void agent_start(struct agent *agent, const struct settings *settings);

/* For when it has ended, with its wait status. */
void agent_restart(struct agent *agent, int status);

/* Has it mount the folders that the host asks for, and waits for that. A failure ends the VM. */
void agent_mount_folders(const struct settings *settings);
