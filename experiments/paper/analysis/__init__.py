"""A module for each experiment: `findings` and `plot` work from its CSV files alone."""
