/*
 * Passes a session to another process that has the same folder open. Unlike a saved session, it keeps its
 * very files, even those that have lost their names, and nothing is looked up again.
 */
#pragma once

#include "base/archive.h"
#include "devices/share/session.h"

/* Fails for a guest that knows too many names to copy quickly. A load needs a session that has been reset. */
void session_hand_over(struct session *session, struct archive *archive);
