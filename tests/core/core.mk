TEST_INPUTS += build/tests/core/two_vms build/tests/core/fields

build/tests/core/%: tests/core/%.c $(filter build/obj/core/% build/obj/base/%,$(MONITOR_OBJECTS))
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -o $@ $^
