"""Turns results into text, tables and markdown. Nothing here changes anything."""
