#include "protocol/template_status.h"

void template_status_describe(const struct template_status *status, json_t *object)
{
	if (!status->is_template && status->pool_size)
		json_object_update_new(object, json_pack("{sisi}", "pool", status->pool_size, "pool_ready",
		                                         status->pool_ready));
	if (!status->is_template)
		return;
	json_object_set_new(object, "template",
	                    json_pack("{sIsIsIsbsisi}", "freeze_us", (json_int_t)status->freeze_ns / 1000,
	                              "memory_kib", (json_int_t)(status->memory >> 10), "working_set_kib",
	                              (json_int_t)status->written_pages * 4, "learning",
	                              status->reports_left > 0, "pool", status->pool_size, "pool_ready",
	                              status->pool_ready));
}
