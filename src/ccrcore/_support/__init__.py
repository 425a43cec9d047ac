"""Helpers that the Python layers share."""
