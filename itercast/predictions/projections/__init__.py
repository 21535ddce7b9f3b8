"""The theories of SGD and prox-linear on fresh normal features, with any spectrum, rank, link, loss or start."""
