"""The networks. A module with a `Settings` class and a `build` function is a model's name."""
