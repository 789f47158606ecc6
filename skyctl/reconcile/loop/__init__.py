"""The driver: it observes, steps each resource, commits, and starts the effects."""
