"""Tools: one protocol, its implementations, and the policy that applies to all of them."""
