"""Flags, sub-commands, wiring and shutdown."""
