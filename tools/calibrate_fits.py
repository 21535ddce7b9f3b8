"""Measure `fit` on real tables and on planted signals: `python -m tools.calibrate_fits`. Tests run a small version."""

import argparse

import numpy as np

from itercast.fit import fit
from tools import tables


def restarted_als(X, Z, y, rng, starts=40):
    """The least training loss of alternating least squares, in an orthonormal basis of each side."""
    X, Z = (basis_of(side) for side in (X, Z))
    best = np.inf
    for start in range(starts):
        nu, loss = rng.standard_normal(Z.shape[1]), np.inf
        if start % 2:  # near a linear regression
            nu = Z.sum(axis=0) + rng.random() * nu * np.sqrt(len(y) / len(nu))
        for _ in range(300):
            mu = least_squares(X * (Z @ nu)[:, None], y)
            nu = least_squares(A := Z * (X @ mu)[:, None], y)
            before, loss = loss, np.mean((y - A @ nu) ** 2)
            if before - loss < 1e-6 * loss:
                break
        best = min(best, loss)
    return best


def basis_of(X):
    sizes = np.linalg.norm(X, axis=0)
    U, values, _ = np.linalg.svd(X[:, sizes > 0] / sizes[sizes > 0], full_matrices=False)
    return U[:, values > 1e-11 * values[0]]


def least_squares(A, y):
    gram = A.T @ A
    return np.linalg.solve(gram + 1e-13 * np.trace(gram) * np.eye(len(gram)), A.T @ y)


def losses_over_als(X, Z, y, seeds, starts=40):
    best = restarted_als(X, Z, y, np.random.default_rng(0), starts)
    return [np.mean((fit(X, Z, y, rng=seed).predict(X, Z) - y) ** 2) / best for seed in seeds]


def planted_on(X, Z, rng, noise="normal"):
    """Each column counts alike in the signal, which is three times the noise. Returns y, its mean, and the matrix."""

    def vector(side):
        spread = np.where(side.std(axis=0) > 0, side.std(axis=0), np.inf)
        weights = rng.standard_normal(side.shape[1]) / spread
        weights /= np.std(side @ weights)
        weights[-1] = rng.standard_normal() - np.mean(side @ weights)  # on the column of ones
        return weights

    mu, nu = vector(X), vector(Z)
    clean = (X @ mu) * (Z @ nu)
    draws = {
        "normal": rng.standard_normal(len(X)),
        "heavy": rng.standard_t(4, len(X)) / np.sqrt(2),
        "uneven": rng.standard_normal(len(X)) * np.sqrt(0.2 + 0.8 * np.abs(clean) / np.abs(clean).mean()),
    }
    return clean + clean.std() / 3 * draws[noise], clean, np.outer(mu, nu)


def calibration(X, Z, seeds, noise="normal"):
    """The mean of actual over stated error, the share with a concern, and the coverage of the matrix's entries."""
    ratios, concerns, covered = [], [], []
    for seed in seeds:
        y, clean, truth = planted_on(X, Z, np.random.default_rng(seed), noise)
        result = fit(X, Z, y, rng=seed)
        ratios.append(np.mean((result.predict(X, Z) - clean) ** 2) / result.predicted_error)
        concerns.append(result.concerns)
        if X.shape == Z.shape and np.array_equal(X, Z):  # the two sides can change places
            truth = min(truth, truth.T, key=lambda each: np.sum((X @ (each - result.matrix) @ Z[:50].T) ** 2))
        errors = result.standard_errors.matrix
        covered.append(np.mean((np.abs(result.matrix - truth) <= 1.96 * errors)[errors > 0]))
    return np.mean(ratios), [each for each in concerns if each], np.mean(covered)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["losses", "normal", "heavy", "uneven"])
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    parser.add_argument("--count", type=int, default=30, help="seeds for each table; the losses use at most 10")
    parser.add_argument("--tables", nargs="*", default=tables.NAMES)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    print("first seed:", options.seed)
    for part in options.parts:
        for name in options.tables:
            features, y = tables.table(name)
            for split, (X, Z) in tables.sides_of(features).items():
                if part == "losses":
                    ratios = losses_over_als(X, Z, y, seeds[:10])
                    found = f"training loss over ALS's, {min(ratios):.4f} to {max(ratios):.4f}"
                else:
                    ratio, concerns, coverage = calibration(X, Z, seeds, part)
                    found = f"{part} noise, actual/stated {ratio:.2f}, coverage {coverage:.1%}, concerns {concerns}"
                print(f"{name}, {split}: {found}", flush=True)


if __name__ == "__main__":
    main()
