"""Pure decisions about where things fit."""
