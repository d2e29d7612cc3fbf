"""Find and follow surfaces through image stacks larger than memory."""
