"""What the steps of several kinds are built from."""
