"""The compiled sampler for a data set of normal features that is used many times."""
