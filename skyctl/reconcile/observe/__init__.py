"""Reads what the providers have, and matches it with state."""
