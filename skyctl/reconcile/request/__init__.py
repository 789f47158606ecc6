"""What a command asks for, and which resources it means."""
