"""A few tools that stand in for a large catalogue."""
