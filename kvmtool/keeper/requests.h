/*
 * Serves what the family's VMs ask of their keeper. A monitor may have been taken over by its guest, so a
 * message says only what is wanted: who wants it comes from the kernel, and what it may have from the
 * keeper's copy of the devices.
 */
#pragma once

#include "keeper/members.h"

/* Serves the messages that are waiting, without blocking. It closes the socket once every VM has gone. */
void requests_serve(struct keeper *keeper);
