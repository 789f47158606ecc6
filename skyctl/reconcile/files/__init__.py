"""Takes snapshots of the files that tasks use, from folders and from git."""
