"""Requests: loading a pair, choosing a method, running its loop and counting what it did."""
