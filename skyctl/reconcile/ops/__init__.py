"""What an operator does by hand: actions like `retry`, reaching nodes, and recovering a lost state."""
