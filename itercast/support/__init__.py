"""Utilities that every layer uses: checks on input, seeds, threads and processes."""
