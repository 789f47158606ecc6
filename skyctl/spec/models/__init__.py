"""The validated form of a manifest and of its parts."""
