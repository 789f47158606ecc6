"""The tools that skyctl gives to a node that lacks them: which a task needs, their pinned builds, and their files."""
