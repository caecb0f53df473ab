"""Helpers and references that tests share."""
