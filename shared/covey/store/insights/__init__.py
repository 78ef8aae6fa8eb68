"""Reads that sum things up for people."""
