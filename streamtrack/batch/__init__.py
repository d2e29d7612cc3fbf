"""Many stacks, tracked as a TOML file describes."""
