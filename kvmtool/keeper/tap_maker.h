/*
 * The tap maker: a process for each family that has taps. It runs the user's scripts, so it is not
 * confined, and it hears only from the keeper. Each tap is made by a child of its own, so none delays
 * another.
 */
#pragma once

#include <net/ethernet.h>
#include <stdint.h>

#include "base/error.h"
#include "protocol/host_needs.h"

/*
 * In the keeper, before it forks. The maker takes over the taps that tapif or fd named, and ends when
 * `*maker` is closed. That is -1 if there is no need of one.
 */
int tap_maker_start(const struct host_needs *devices, int *maker, struct error *error);

/* Has a tap made for the card at `device`. Unless this fails, `asker` gets its answer, as for KEEPER_TAP. */
int tap_maker_order(int maker, uint32_t device, bool for_first_vm, const uint8_t host_mac[ETH_ALEN],
                    int asker, struct error *error);
