/* What a guest does. Each step takes its fields from the input; seeds.py spells them out. */
#pragma once

#include "fuzz.h"

struct monitor;

/* Sets up every device as Linux would, with all its features. */
void driver_start_all(struct monitor *monitor);

/* Resets one device and sets it up, with a choice of features and of the queues' size. */
void driver_restart(struct monitor *monitor, struct feed *input);

/* Reads or writes a port or a register. */
void driver_access(struct monitor *monitor, struct feed *input);

/* Asks the monitor for something at its request port. */
void driver_request(struct monitor *monitor, struct feed *input);

/* Adds a well-formed chain to a queue. */
void driver_offer(struct monitor *monitor, struct feed *input);

/* Overwrites a part of a ring or of a table of descriptors. */
void driver_poke(struct monitor *monitor, struct feed *input);
