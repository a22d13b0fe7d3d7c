/* Leaves a secret in every place that a program can, and shows all those places. */
#pragma once

#include <stddef.h>

/* read(2) of stdin, which also records every register as the call begins. */
long secret_read(char *to, size_t size);

/* The secret is the number's complement, so that the request does not hold it. An even number also
 * ends the call, with the secret in the general registers. */
void secret_hide(unsigned long number, char *page);

/* Prints the recorded registers, the present ones, and every page that is not zero, mapped or not. */
void secret_seek(void);
