/* Keeps the records, and so the logs, of only the latest clones to end. */
#pragma once

#include "family/home.h"

enum { ENDED_CLONES_KEPT = 100 };

/* Starts zeroed. */
struct records {
	char names[ENDED_CLONES_KEPT][NAME_SIZE];
	unsigned int next;
};

void records_note_ended(struct records *records, int home, const char *name);
