"""Arcade's toolkits as sources of tools."""
