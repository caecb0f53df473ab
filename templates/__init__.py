"""Kernel skeletons, matrix atoms and helper functions: OpenCL C in Jinja."""
