"""The claims themselves. Every module here is read into the catalogue."""
