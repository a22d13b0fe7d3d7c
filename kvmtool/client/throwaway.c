#include "client/throwaway.h"

#include <limits.h>

#include "base/fd.h"
#include "base/util.h"
#include "client/copies.h"
#include "client/stop.h"

int throwaway_make(struct throwaway *clone, int home, const char *source, int64_t deadline,
                   struct error *error)
{
	const int64_t left_ms = MAX(deadline - now_ns(), 0) / 1000000 + 1;
	const struct copies_order order = {
		.home = home,
		.source = source,
		.request = json_pack("{sssb}", "op", "fork", "detach", true),
		.timeout_ms = left_ms > INT_MAX ? CLIENT_WAIT_FOR_EVER : (int)left_ms,
		.ownership = &clone->ownership,
	};
	json_t *reply = copies_ask(&order, error);
	int record;

	if (!reply) {
		fd_close(&clone->ownership);
		return -1;
	}
	record = record_open(home, copies_name(reply, 0), &clone->record, error);
	if (record < 0)
		clone->record = stop_list_one(home, copies_name(reply, 0));
	fd_close(&record);
	json_decref(reply);
	return 0;
}

void throwaway_end(struct throwaway *clone, int home)
{
	if (!*clone->record.name)
		return;
	stop_listed(home, &clone->record, &(struct error){ 0 });
	fd_close(&clone->ownership);
	*clone->record.name = '\0';
}
