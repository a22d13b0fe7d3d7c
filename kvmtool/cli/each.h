/* Commands that take -n NAME or --all. A NULL name means every live VM. Both return the exit status. */
#pragma once

#include <stdbool.h>

#include "client/control.h"

typedef int client_action(int home, const struct client *client, void *context, struct error *error);

/* With --all, a VM that fails is reported and the rest are still served; one that has ended is skipped. */
int act_on_each(const char *name, client_action *action, void *context);

/* Takes over `request`. With --all, templates are skipped, and each VM's name is printed before its reply. */
int ask_each(const char *name, json_t *request, void (*print)(const json_t *reply));

bool is_template(int home, const char *name);
