/*
 * A workload repeats one round in several threads, and prints "working" once all have begun. After SIGTERM
 * each does some more rounds, and the program exits with 0. A round that sees a fault exits with 1.
 */
#pragma once

enum { THREADS_MAX = 64 };

void workload_run(unsigned int threads_per_cpu, void (*round)(unsigned int thread, unsigned long number));

/* Moves the calling thread to a CPU, counting round and round them. */
void move_to_cpu(unsigned long cpu);
