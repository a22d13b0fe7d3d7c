/* The host's taps. */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>
#include <stdbool.h>

#include "base/error.h"

/* Makes one and brings it up. `address` and `mac` are for the host's end, and zero to leave it be. */
int tap_device_make(bool bare_frames, uint32_t address, uint32_t netmask, const uint8_t mac[ETH_ALEN],
                    struct error *error);

/* `tapif` is a tap's name, or the path of a macvtap device. */
int tap_device_open(const char *tapif, struct error *error);

/* Learns a tap's name and flags. Fails if `fd` is not a tap. */
int tap_device_examine(int fd, struct ifreq *found);
