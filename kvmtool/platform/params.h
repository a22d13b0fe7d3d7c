/* Linux's command line, as far as every platform treats it alike. */
#pragma once

#include "platform/platform.h"

/* The letters of reboot='s options that choose a kind of reset: warm, cold, hard, soft and GPIO. */
#define REBOOT_MODES "wchsg"

/* Writes the defaults, with the platform's own among them, and then -p. `line` holds `limit` bytes and a NUL.
 */
int params_make(struct machine *machine, const struct boot_image *image, const char *platform_words,
                char *line, size_t limit, struct error *error);

/* A `word` that ends in '*' is a prefix. */
bool params_have_word(const char *line, const char *word);

/* Linux reads each option of reboot= by its first letter, and the last of a kind wins. Returns it, or 0. */
char params_reboot_choice(const char *line, bool for_panic, const char *letters);
