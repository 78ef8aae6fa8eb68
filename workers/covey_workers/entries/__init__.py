"""Agents that are their users' own code, which is replayed from the journal."""
