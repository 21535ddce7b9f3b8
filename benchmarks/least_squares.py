"""Least squares on all the data: what `fit` is measured against."""

import numpy as np


def planted(rng, rows, d, d_tilde, noise, scale=1.0, correlated=False):
    """X, Z, y and the true matrix. Correlated columns also get unequal units."""
    sides = []
    for width in (d, d_tilde):
        X = rng.standard_normal((rows, width))
        if correlated:
            lags = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
            X = X @ np.linalg.cholesky(0.9**lags).T * 10 ** rng.uniform(-1, 1, width)
        truth = rng.standard_normal(width)
        sides.append((X, truth * np.sqrt(scale) / np.std(X @ truth)))
    (X, mu), (Z, nu) = sides
    return X, Z, (X @ mu) * (Z @ nu) + noise * scale * rng.standard_normal(rows), np.outer(mu, nu)


def converged(X, Z, y, nu, sweeps=30):
    """Alternating least squares with direct solves, from a given ν."""
    for _ in range(sweeps):
        mu = np.linalg.lstsq((Z @ nu)[:, None] * X, y)[0]
        before, nu = nu, np.linalg.lstsq((X @ mu)[:, None] * Z, y)[0]
        if np.linalg.norm(nu - before) < 1e-6 * np.linalg.norm(nu):
            break
    return np.outer(mu, nu)


def alternating_cg(X, Z, y, power_steps, cg_steps):
    """Yield (μ, ν, passes) after each half sweep. A pass reads X once and Z once, and no product is computed twice."""
    nu, passes = np.random.default_rng(0).standard_normal(Z.shape[1]), 1.0
    for _ in range(power_steps):
        mu = (y * (Z @ nu)) @ X
        mu /= np.linalg.norm(mu)
        nu = (y * (X @ mu)) @ Z
        nu /= np.linalg.norm(nu)
        passes += 2
    vectors, images = [mu, nu], [X @ mu, Z @ nu]
    while True:
        for side, matrix in enumerate((X, Z)):
            weight, p, before = images[1 - side], 0, np.inf
            for _ in range(cg_steps):
                gradient = (weight * (y - weight * images[side])) @ matrix
                p, before = gradient + gradient @ gradient / before * p, gradient @ gradient
                image = matrix @ p
                length = before / np.sum((weight * image) ** 2)
                vectors[side], images[side] = vectors[side] + length * p, images[side] + length * image
                passes += 1
            yield *vectors, passes


def alternating(X, Z, y, rank, cg_steps=None):
    """Yield the matrix after each half sweep from a spectral start, solved directly or by a few conjugate gradients."""
    left, values, right = np.linalg.svd((X.T * y) @ Z / len(y))
    factors = [left[:, :rank] * values[:rank], right[:rank].T]
    images = [X @ factors[0], Z @ factors[1]]
    while True:
        for side, matrix in enumerate((X, Z)):
            factors[1 - side], triangle = np.linalg.qr(factors[1 - side])
            weights = images[1 - side] = images[1 - side] @ np.linalg.inv(triangle)
            factors[side], images[side] = factors[side] @ triangle.T, images[side] @ triangle.T
            if cg_steps is None:
                A = (matrix[:, :, None] * weights[:, None, :]).reshape(len(y), -1)
                factors[side] = np.linalg.solve(A.T @ A, y @ A).reshape(-1, rank)
                images[side] = matrix @ factors[side]
            p, before = 0, np.inf
            for _ in range(cg_steps or 0):
                gradient = ((y - np.vecdot(weights, images[side])) * weights.T @ matrix).T
                p, before = gradient + np.sum(gradient**2) / before * p, np.sum(gradient**2)
                image = matrix @ p
                length = before / np.sum(np.vecdot(weights, image) ** 2)
                factors[side], images[side] = factors[side] + length * p, images[side] + length * image
            yield factors[0] @ factors[1].T
