"""Talks to Prometheus and its relatives, and knows PromQL."""
