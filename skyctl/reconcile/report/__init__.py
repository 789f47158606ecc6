"""What `status`, `events` and the end of an `apply` say."""
