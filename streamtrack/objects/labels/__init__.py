"""Label volumes, whoever made them, measured a tile at a time."""
