"""The real methods on a user's rows, compiled."""
