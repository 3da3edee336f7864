"""Defaults that the config, the commands and the Python interface share."""

DEFAULT_MEMORY_MB = 384
