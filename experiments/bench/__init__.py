"""`make bench`: speed figures, each beside a baseline from the same run."""
