# make virtine-examples builds these into build/examples. Each source says how to build it by hand.
EXAMPLES := build/examples
VIRTINE_EXAMPLES := $(addprefix $(EXAMPLES)/,aes duktape http_server http_handler sqlite_function.so)

.PHONY: virtine-examples
virtine-examples: $(VIRTINE_EXAMPLES)
$(VIRTINE_EXAMPLES): $(VIRTINE_CC) | setup-virtine $(EXAMPLES)

$(EXAMPLES):
	mkdir -p $@

$(EXAMPLES)/aes: examples/virtines/aes.c
	build/virtine-cc $(C_FLAGS) $< -lcrypto -o $@

# Debian has no static Duktape, but ships its source.
$(EXAMPLES)/engine.o: | setup-virtine $(EXAMPLES)
	$(CC) -O2 -c /usr/share/duktape/duktape.c -o $@

BASE64_JS := examples/virtines/base64_js.c $(EXAMPLES)/engine.o
$(EXAMPLES)/duktape: examples/virtines/duktape.c $(BASE64_JS)
	build/virtine-cc $(C_FLAGS) $< $(BASE64_JS) -lm -o $@

$(EXAMPLES)/http_server: examples/virtines/http_server.c
	$(CC) $(C_FLAGS) -I build/virtine/include $< $(VIRTINE_SHARED) -Wl,-rpath,'$$ORIGIN/../virtine/lib' -o $@

$(EXAMPLES)/http_handler: examples/virtines/http_handler.c
	$(CC) $(C_FLAGS) -static $< -o $@

$(EXAMPLES)/sqlite_function.so: examples/virtines/sqlite_function.c
	build/virtine-cc $(C_FLAGS) -shared -fPIC $< -o $@
