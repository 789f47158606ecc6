"""Providers, each loaded through its entry point when a project first names it."""
