from harness import ARM64

# These run on arm64 alone, which `make test-arm64` and `make test-arm64-short` see to.
collect_ignore_glob = [] if ARM64 else ["*.py"]
