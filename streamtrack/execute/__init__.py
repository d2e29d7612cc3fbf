"""Planning and running the method over blocks of a volume."""
