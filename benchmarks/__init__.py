"""Checks each workload against float64, then times the library and its peers: `python -m benchmarks`."""
