/* Registers, virtqueues and devices. An input is 16 bits that choose the devices, and steps. */
#include "stage.h"

void fuzz_one(struct feed *input)
{
	struct boot_config config;

	stage_prepare(&config);
	stage_add_devices(&config.virtio, input16(input));
	stage_run(&config, (struct script){ *input, STEPS, NULL });
}
