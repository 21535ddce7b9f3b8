"""Online eigenvector learning: each round, play a unit vector v, then see a reward A and gain vᵀAv."""
