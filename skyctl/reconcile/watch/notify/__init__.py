"""What `watch` tells webhooks."""
