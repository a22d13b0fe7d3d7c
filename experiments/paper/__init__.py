"""The experiments of the HyperFork paper. docs/internals/experiments.md describes them."""
