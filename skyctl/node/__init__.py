"""What skyctl sends to a node, and how it reads what the node controller leaves there."""
