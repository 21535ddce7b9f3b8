"""The theory of Adam, signSGD, clipping and averaging on fresh samples, which follows each coordinate of the iterate.

docs/methods/adaptive.md derives it. The modules follow one step: `entries` lists the coordinates, `samples` averages
over one sample, `batches` finds the law of a batch's size, `scaling` finds what clipping and normalising do to the
gradient, and `moments` moves the means and covariances. `recursion` calls them in turn.
"""
