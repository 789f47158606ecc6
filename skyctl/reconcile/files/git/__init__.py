"""Calls to git: for where a revision came from, and for a `workdir` that is a repository."""
