"""What a plan refuses or warns of in manifests that are valid, once it knows the providers and state."""
