"""Hydra's config files. The package installs this folder as `pipeline.conf`."""
