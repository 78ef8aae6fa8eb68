"""Rate limits that all workers share: when each model call may start."""
