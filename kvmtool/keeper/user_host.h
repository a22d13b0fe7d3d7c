/* What the keeper does for a card with mode=user. */
#pragma once

#include "confine/confinement.h"
#include "protocol/card_spec.h"

/* Returns a socket that listens on 127.0.0.1, and fills in `*port` if that was 0. */
int user_host_listen(uint16_t *port, struct error *error);

/* Starts an lkvm-nat without waiting for it. Returns the VM's end of its link, on which the setup is sent. */
int user_host_start_nat(const struct card_spec *spec, const uint8_t guest_mac[ETH_ALEN],
                        const struct confinement *confinement, pid_t *pid, struct error *error);
