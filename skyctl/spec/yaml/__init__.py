"""Reads and writes YAML, keeping the line that each value came from."""
