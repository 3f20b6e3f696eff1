"""Talks to the Kubernetes API, and knows its selectors and quantities."""
