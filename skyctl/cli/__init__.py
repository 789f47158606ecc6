"""Thin commands and their output. Each command imports what it needs when it runs, so that `--help` stays fast."""
