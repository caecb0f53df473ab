"""Tensors, components and their grouping into kernels."""
