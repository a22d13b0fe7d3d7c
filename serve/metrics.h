/* Counts of what the server has done, in Prometheus's text format. No text of the guest's is in them. */
#pragma once

#include <stdint.h>

enum outcome {
	OUTCOME_SERVED,
	OUTCOME_CLIENT_LEFT,
	OUTCOME_GUEST_FAILED,
	OUTCOME_TIME_LIMIT,
	OUTCOME_QUEUE_FULL,
	OUTCOME_QUEUE_TIME_LIMIT,
	OUTCOME_COUNT
};

/* Why a clone was replaced. */
enum loss { LOSS_ENDED, LOSS_STALLED, LOSS_FAILED, LOSS_GREW, LOSS_COUNT };

enum { HISTOGRAM_BOUNDS = 12 };

struct histogram {
	uint64_t counts[HISTOGRAM_BOUNDS + 1];
	double sum;
};

struct metrics {
	uint64_t outcomes[OUTCOME_COUNT], losses[LOSS_COUNT];
	uint64_t boots, failed_boots, reset_pages;
	struct histogram waiting, serving, rewinding;
};

struct service;

/* Records the time from `since`, by now_ns(), until now. */
void histogram_add(struct histogram *histogram, int64_t since);

/* Answers GET /metrics at that address from now on. Exits on a failure. */
void metrics_listen(struct service *service, const char *address);
