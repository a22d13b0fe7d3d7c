#include "saved/requests.h"

int save_serve_request(struct vm *vm, struct connection *connection, json_t *request, struct error *error)
{
	(void)vm, (void)connection, (void)request;
	return fail(error, "this build cannot save a VM");
}

int migrate_serve_request(struct vm *vm, struct connection *connection, json_t *request, struct error *error)
{
	(void)vm, (void)connection, (void)request;
	return fail(error, "this build cannot migrate a VM");
}

void saving_forget(struct vm *vm)
{
	(void)vm;
}
