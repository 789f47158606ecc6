"""Reads projects and manifests into validated values. Knows nothing of state or providers."""
