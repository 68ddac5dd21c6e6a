"""Filters and checks: blur, duplicates, overlap, leaks and label faults."""
