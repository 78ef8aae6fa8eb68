"""Batches. Rows wait in a table of their own, and become runs a window at a time."""
