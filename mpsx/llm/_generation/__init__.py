"""Runs many sequences at once: requests, their blocks of the cache, and their steps."""
