"""One module for each group of commands. They parse options, and leave the work to `flows` and `reconcile`."""
