"""Many clones of a busy guest, and a deep chain of them; see docs/internals/soak.md."""
