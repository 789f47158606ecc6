"""Plain values and protocols that the other layers share."""
