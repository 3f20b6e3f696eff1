"""Turns rules, objects and samples into answers. Knows nothing of serving HTTP."""
