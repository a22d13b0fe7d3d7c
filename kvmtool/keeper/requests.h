/*
 * The keeper's end of the line. A monitor may have been taken over by its guest, so a message says only what
 * is wanted: who wants it comes from the kernel, and what it may have from the keeper's copy of the devices.
 */
#pragma once

#include "keeper/members.h"

/* Serves the messages that are waiting, without blocking. It closes the line once every member has gone. */
void errands_serve(struct keeper *keeper);
