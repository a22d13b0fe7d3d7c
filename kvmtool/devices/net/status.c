#include "devices/net/status.h"

void network_status_describe(const struct network_status *status, json_t *object)
{
	(void)status, (void)object;
}

struct network_summary network_status_summary(const struct network_status *status)
{
	(void)status;
	return (struct network_summary){ "" };
}
