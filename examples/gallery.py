"""Nine published large-d theories, none of them built into itercast, each with a simulation and a verdict.

Run `python -m examples.gallery` in a clone. It writes reports/gallery/index.html. Each function takes the parameters of
its problem and returns the arguments of `check_theory`.
"""

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import brentq
from scipy.stats import norm

from itercast.reports import write_report
from itercast.validate import check_theory

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(101)


def lasso_amp(ratio=0.75, density=0.2, noise=0.2, steps=4):
    """Approximate message passing with a soft threshold, against its state evolution, for a signal of 0s and 1s."""

    def risk(signal, tau, level):
        """E(soft(signal + τg) − signal)², in closed form."""
        a, b = (level - signal) / tau, (-level - signal) / tau
        tails = (tau**2 + level**2) * (norm.sf(a) + norm.cdf(b))
        edges = tau * ((tau * a - 2 * level) * norm.pdf(a) - (tau * b + 2 * level) * norm.pdf(b))
        return tails + edges + signal**2 * (norm.cdf(a) - norm.cdf(b))

    def theory(d):
        errors, share, rows = [round(density * d) / d], round(density * d) / d, round(ratio * d) / d
        for _ in range(steps):
            tau = np.sqrt(noise**2 + errors[-1] / rows)
            errors.append(share * risk(1, tau, 1.2 * tau) + (1 - share) * risk(0, tau, 1.2 * tau))
        return errors

    def trial(d, rng):
        n, signal = round(ratio * d), np.arange(d) < round(density * d)
        A = rng.standard_normal((n, d), dtype=np.float32) / np.float32(np.sqrt(n))
        y = (A @ signal + noise * rng.standard_normal(n)).astype(np.float32)
        x, residual, errors = np.zeros(d, np.float32), y, [round(density * d) / d]
        for _ in range(steps):
            field, level = x + residual @ A, 1.2 * np.sqrt(residual @ residual / n)
            x = field - field.clip(-level, level)
            residual = y - A @ x + residual * np.float32(np.count_nonzero(x) / n)
            errors.append(np.mean((x - signal) ** 2))
        return errors

    return {"theory": theory, "trial": trial, "sizes": [100, 200, 400], "names": ["mean squared error"]}


def spiked_amp(theta=1.6, start=0.3, steps=5):
    """Bayes-optimal message passing on a Wigner matrix with a ±1 spike. It finds the spike only for θ > 1."""

    def theory(d):
        overlaps = [start]
        for _ in range(steps):
            snr = theta**2 * overlaps[-1]
            overlaps.append(np.average(np.tanh(snr + np.sqrt(snr) * NODES), weights=WEIGHTS))
        return overlaps

    def trial(d, rng):
        G = rng.standard_normal((d, d), dtype=np.float32)
        now, before, memory = start + np.sqrt(start - start**2) * rng.standard_normal(d, dtype=np.float32), 0, 0
        overlaps = [now.mean()]
        for _ in range(steps):
            now = now.astype(np.float32)
            field = (G @ now + now @ G) / np.sqrt(2 * d) + theta * now.mean()
            now, before = np.tanh(theta * field - theta**2 * memory * before), now
            memory = np.mean(1 - now**2)
            overlaps.append(now.mean())
        return overlaps

    return {"theory": theory, "trial": trial, "sizes": [75, 150, 300], "names": ["overlap"]}


def top_of(diagonal, beside):
    """The top eigenvalue of a tridiagonal matrix, and the square of its eigenvector's first entry."""
    last = len(diagonal) - 1
    values, vectors = eigh_tridiagonal(diagonal, beside, select="i", select_range=(last, last), check_finite=False)
    return [[values[0], vectors[0, 0] ** 2]]


def spiked_wigner(theta=2.0):
    """The top eigenpair of θvvᵀ plus a Wigner matrix, by its tridiagonal form. The spike stands out only for θ > 1."""

    def theory(d):
        return [[theta + 1 / theta, 1 - 1 / theta**2] if theta > 1 else [2, 0]]

    def trial(d, rng):
        diagonal = np.sqrt(2 / d) * rng.standard_normal(d) + theta * (np.arange(d) == 0)
        return top_of(diagonal, np.sqrt(rng.chisquare(np.arange(d - 1, 0, -1)) / d))

    return {"theory": theory, "trial": trial, "sizes": [100, 200, 400], "names": ["eigenvalue", "squared overlap"]}


def spiked_covariance(theta=2.0, aspect=0.5):
    """The first principal component of d/aspect rows with covariance I + θvvᵀ. The threshold is θ = √aspect."""

    def theory(d):
        ratio = d / round(d / aspect)
        if theta <= np.sqrt(ratio):
            return [[(1 + np.sqrt(ratio)) ** 2, 0]]
        return [[(1 + theta) * (1 + ratio / theta), (1 - ratio / theta**2) / (1 + ratio / theta)]]

    def trial(d, rng):
        n = round(d / aspect)
        on, above = rng.chisquare(n - np.arange(d)) / n, rng.chisquare(d - 1 - np.arange(d - 1)) / n
        on[0] *= 1 + theta
        return top_of(on + np.r_[0, above], np.sqrt(on[:-1] * above))

    return {"theory": theory, "trial": trial, "sizes": [100, 200, 400], "names": ["eigenvalue", "squared overlap"]}


def ridge_regression(aspect=0.8, ridge=0.3, noise=0.5):
    """The estimate's squared error for a signal of norm 1, by the Marchenko–Pastur law. Its peak is at d = n."""

    def theory(d):
        ratio = d / round(d / aspect)
        b = 1 - ratio + ridge
        root = np.sqrt(b**2 + 4 * ratio * ridge)
        first = (root - b) / (2 * ratio * ridge)  # the mean of 1/(eigenvalue + ridge)
        second = (first + ratio * first**2) / root  # and of its square
        return [ridge**2 * second + noise**2 * ratio * (first - ridge * second)]

    def trial(d, rng):
        n = round(d / aspect)
        X, signal = rng.standard_normal((n, d)), np.full(d, d**-0.5)
        y = X @ signal + noise * rng.standard_normal(n)
        return [np.sum((np.linalg.solve(X.T @ X + n * ridge * np.eye(d), y @ X) - signal) ** 2)]

    return {"theory": theory, "trial": trial, "sizes": [40, 80, 160], "names": ["squared error"]}


def double_descent(aspect=2.0, noise=0.5):
    """The squared error of the least-squares solution of least norm, drawn from its exact law. It blows up at d = n."""

    def theory(d):
        ratio = d / round(d / aspect)
        return [noise**2 * ratio / (1 - ratio) if ratio < 1 else 1 - 1 / ratio + noise**2 / (ratio - 1)]

    def trials(d, rng, count):
        n = round(d / aspect)
        variance = noise**2 * rng.chisquare(min(n, d), count) / rng.chisquare(abs(n - d) + 1, count)
        return variance + (rng.beta((d - n) / 2, n / 2, count) if d > n else 0)

    return {"theory": theory, "trial": trials, "sizes": [200, 800, 3200], "names": ["squared error"], "batch": 4096}


def online_sgd(rate=0.7, noise=0.3, length=3):
    """SGD for linear regression, one row a step, at a step size of rate/d. It is stable only for a rate below 2."""

    def times(d):
        return np.linspace(0, length, 1 + length * d // 10)

    def theory(d):
        decay = rate * (2 - rate)
        return np.exp(-decay * times(d)) + (rate * noise) ** 2 * -np.expm1(-decay * times(d)) / decay

    def trials(d, rng, count):
        """Only a row's part along the error matters, and the length of the rest."""
        errors = [error := np.ones(count)]
        for t in range(1, length * d + 1):
            along = rng.standard_normal(count)
            push = rate / d * (np.sqrt(error) * along + noise * rng.standard_normal(count))
            error = (np.sqrt(error) - push * along) ** 2 + push**2 * rng.chisquare(d - 1, count)
            if t % 10 == 0:
                errors.append(error)
        return np.transpose(errors)

    options = {"axis": times, "batch": 4096, "names": ["squared error"]}
    return {"theory": theory, "trial": trials, "sizes": [100, 300, 900], **options}


def streaming_pca(theta=1.5, rate=0.5, start=0.3, length=3):
    """Oja's rule on rows with covariance I + θvvᵀ, at a step size of rate/d. It learns v only for a rate below 2θ."""
    a, b = rate * (2 * theta - rate), rate * theta * (2 + rate)

    def times(d):
        return np.linspace(0, length, 1 + length * d // 10)

    def theory(d):
        return start / (b * start * -np.expm1(-a * times(d)) / a + np.exp(-a * times(d)))

    def trials(d, rng, count):
        """Only a row's parts in the plane of w and v matter, and the length of the rest."""
        cosines = [cosine := np.full(count, np.sqrt(start))]
        for t in range(1, length * d + 1):
            along, beside = np.sqrt(1 + theta) * rng.standard_normal(count), rng.standard_normal(count)
            sine = np.sqrt(1 - cosine**2)
            push = rate / d * (cosine * along + sine * beside)
            cosine = cosine + push * along
            cosine /= np.sqrt(cosine**2 + (sine + push * beside) ** 2 + push**2 * rng.chisquare(d - 2, count))
            if t % 10 == 0:
                cosines.append(cosine)
        return np.transpose(cosines) ** 2

    options = {"axis": times, "batch": 4096, "names": ["squared overlap"]}
    return {"theory": theory, "trial": trials, "sizes": [100, 300, 900], **options}


def giant_component(degree=2.0):
    """The share of a random graph's d vertices in its largest component, which is 0 up to a mean degree of 1."""

    def theory(d):
        return [brentq(lambda share: 1 - share - np.exp(-degree * share), 1e-9, 1) if degree > 1 else 0]

    def trial(d, rng):
        """Explore the graph, a vertex a step. Each vertex is first reached at a geometric time."""
        reached = np.bincount(rng.geometric(degree / d, d).clip(max=d + 1), minlength=d + 2)[: d + 1]
        walk = np.cumsum(reached) - np.arange(d + 1)
        lows = np.flatnonzero(np.diff(np.minimum.accumulate(walk)) < 0)
        return [np.diff(np.r_[-1, lows, d - 1]).max() / d]

    return {"theory": theory, "trial": trial, "sizes": [300, 1200, 4800], "names": ["largest component"]}


GALLERY = (
    lasso_amp, spiked_amp, spiked_wigner, spiked_covariance, ridge_regression,
    double_descent, online_sgd, streaming_pca, giant_component,
)  # fmt: skip


def main(folder="reports/gallery"):
    verdicts = [check_theory(**each(), title=each.__name__.replace("_", " "), rng=0) for each in GALLERY]
    print(*verdicts, sep="\n\n")
    print(write_report(verdicts, folder, title="A gallery of published theories"))
    return verdicts


if __name__ == "__main__":
    main()
