"""The `tpurank` command. Hydra stops here: everything below gets typed settings."""
