"""The validated form of skyctl.yaml."""
