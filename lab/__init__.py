"""A real control plane and Prometheus on loopback, for the tests, the demo and the benchmark."""
