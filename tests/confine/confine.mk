TEST_INPUTS += build/tests/confine/prisoner

# Its keeper looks for lkvm-nat beside it.
build/tests/confine/prisoner: tests/confine/prisoner.c $(filter-out build/obj/cli/main.o,$(MONITOR_OBJECTS)) | build/lkvm-nat
	@mkdir -p $(@D)
	@ln -sf ../../lkvm-nat $(@D)/
	@echo "LD $@"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) $(MONITOR_LINK) -o $@ $^ $(MONITOR_LIBRARIES)
