/* The image's command, or the one that the kernel's command line gives in its place. */
#pragma once

#include "../system/settings.h"

/* Runs it beside the agent until it ends, and ends the VM with its status as a shell would give it. */
_Noreturn void command_run(const struct settings *settings);

/* Becomes it, for an image that has an init of its own. */
_Noreturn void command_become_init(const struct settings *settings);
