/* Moves a VM: takes rounds of its RAM from its monitor, and sends them to a receiver. */
#pragma once

#include <stdint.h>

/* `command` ends with NULL, and is empty to send to stdout. Exits unless the VM is known to have moved. */
void migrate_vm(int home, const char *name, char *const *command, int64_t timeout_ns);
