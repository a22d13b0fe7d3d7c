/* What each live VM and each family uses of the host. No VM is asked, so none can lie or stall. */
#pragma once

#include "client/fleet.h"

/* After fleet_find_families(). */
void fleet_measure(struct fleet *fleet);
