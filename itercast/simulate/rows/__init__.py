"""Real runs on a user's rows."""
