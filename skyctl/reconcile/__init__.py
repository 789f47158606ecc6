"""Plans changes, accepts them, and drives the world to match."""
