/* Keeps the guest's date with the host's. These need the monitor's ports open. */
#pragma once

#include <stdint.h>

/* The host's date less the guest's uptime, in milliseconds, when the date was last set; 0 if it never was. */
typedef int64_t boot_date;

/*
 * Sets the date the first time. From then on it moves the date by as much as the host's has moved against the
 * guest's uptime, so that a guest whose date was changed on purpose keeps its lead.
 */
void date_follow_host(boot_date *booted);

/* Makes that first setting, unless another program has since the boot, and returns its result either way. */
boot_date date_begin(void);
