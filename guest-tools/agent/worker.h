/* The processes in which the agent does whatever may block. */
#pragma once

#include <sys/types.h>

/*
 * As fork(2). The child has the standard streams and `keep`, may wait for its own children, and has closed
 * the monitor's ports, which its programs would inherit.
 */
pid_t worker_fork(int keep);
