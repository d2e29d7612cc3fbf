"""Many stacks, taken to their results, exports, table and pages as a TOML file describes."""
