"""Follow a raised palm."""
