"""The experiments of the HyperFork paper. docs/experiments.md describes them."""
