/* What the monitor does for its devices. */
#pragma once

#include "devices/machine.h"

/* For a machine that is part of a struct monitor. */
extern const struct host_services monitor_services;
