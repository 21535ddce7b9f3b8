"""Dynamical mean-field theory for a finite data set that is used many times. docs/methods/reuse.md derives it."""
