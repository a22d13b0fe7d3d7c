bench-inputs: build/guest/python.cpio
