"""Builds root file systems for lkvm from TOML recipes."""
