"""Finds a project's manifests, and assembles each from its files, defaults and variables."""
