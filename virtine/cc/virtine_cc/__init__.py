"""virtine-cc: a wrapper round the C compiler that makes the functions marked VIRTINE run in a VM."""
