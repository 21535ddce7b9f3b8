"""Users' files in, checked arrays out; and files out, whole or not at all."""
