"""Containers, cell parsing and hashing."""
