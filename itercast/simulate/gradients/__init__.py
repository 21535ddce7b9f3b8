"""The exact sampler for any gradient method on normal features. It draws each gradient without the batch's features."""
