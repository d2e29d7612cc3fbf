"""The result store: its arrays, life cycle, pyramid and metadata."""
