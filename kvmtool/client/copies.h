/* Asking a VM for clones or a template, and checking what it says that it has made. */
#pragma once

#include "client/control.h"

struct copies_order {
	int home;
	const char *source;
	const char *name; /* NULL for default names */
	json_t *request;  /* without the name; it is taken over */
	int timeout_ms;
	/* Unless NULL, receives -1 or a socket whose closing ends the copies; see client/keeper.h. */
	int *ownership;
};

/*
 * Returns the reply, whose names have been checked, or NULL. A failure leaves no copy that can be found: if
 * the source ends before it answers, the copies with that name are ended too.
 */
json_t *copies_ask(const struct copies_order *order, struct error *error);

/* Returns the name of the reply's copy with that index, counted from 0, or NULL past the last. */
const char *copies_name(const json_t *reply, size_t index);

/* For a caller that cannot pass their names on. */
void copies_stop(int home, const json_t *reply);
