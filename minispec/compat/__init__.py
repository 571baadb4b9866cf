"""Keeping programs that were written against a release working. Nothing here is needed to learn the method."""
