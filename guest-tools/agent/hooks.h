#pragma once

struct hook_failure {
	char text[320]; /* empty if there was none */
};

/*
 * Runs the programs in a folder one by one, in the order of their names. Failures go to the console, and the
 * last of them to `failure` too.
 */
void hooks_run(const char *folder, struct hook_failure *failure);
