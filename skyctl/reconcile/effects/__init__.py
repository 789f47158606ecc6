"""Carries out what a step has decided, through providers and nodes. Every effect is safe to repeat."""
