"""The numerical methods that `follow` stands on. They know nothing of seeds or stacks."""
