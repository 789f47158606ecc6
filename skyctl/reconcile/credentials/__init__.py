"""Gives drivers the secrets, and nodes the bucket credentials, that they need and no more."""
