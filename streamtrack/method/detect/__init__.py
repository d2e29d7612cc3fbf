"""Find each slice's edge candidates. This stage has no memory, so overlapping chunks can run apart."""
