"""Compares manifests with state, checks and prices the changes, and accepts them."""
