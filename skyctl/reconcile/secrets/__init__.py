"""Reads the values of secrets, and seals them for a driver."""
