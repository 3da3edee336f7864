"""Running tasks, keeping what they make, and guarding a run's folder. Nothing here knows graphs."""
