#pragma once

/*
 * Runs a program in another root, with no input and no terminal, and returns its status as a shell would. By
 * then all that it left running has ended, and its output has reached the console.
 */
int command_run(const char *root, const char *folder, char **argv);
