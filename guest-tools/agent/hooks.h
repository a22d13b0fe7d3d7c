#pragma once

/* Runs the programs in a folder one by one, in the order of their names. Failures go to the console. */
void hooks_run(const char *folder);
