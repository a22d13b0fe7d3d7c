/* A session's fids in a saved VM, by path and flags. See docs/internals/saved-state.md for the bytes. */
#pragma once

#include "base/archive.h"
#include "devices/share/session.h"

/* A load needs a new session, and opens files only as its guest could. `tag` is for messages. */
void session_archive(struct session *session, const char *tag, struct archive *archive);
