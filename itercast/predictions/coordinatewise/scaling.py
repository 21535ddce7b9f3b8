"""What clipping, the sign and Adam's second moment do to the gradient, averaged over the law of a batch's size.

Each divides a gradient by a size to which that gradient itself contributes. `records` defines the symbols.
"""

import math

import numpy as np

from itercast.compiled import inline, inner, reducing
from itercast.compiled.elementary import exp
from itercast.predictions.coordinatewise.records import SIGN, TINY, Optimiser, Record
from itercast.support.checks import Array

# The trapezoid rule in ln τ gives 1/x = ∫exp(−τx)dτ and 1/√x = ∫exp(−τx)dτ/√(πτ), for x from 10⁻⁶ to 10³.
NODES = 32
_SPACING = 1.1
_TAU = np.exp(_SPACING * np.arange(NODES) - 18)
_INVERSE_WEIGHTS = _SPACING * _TAU
_ROOT_WEIGHTS = _SPACING * np.sqrt(_TAU / math.pi)
_LAG_GROUPS = 8
TRANSFORMS = _LAG_GROUPS + 1  # So many Laplace transforms are held at a time.
# These are the Gauss–Hermite rules of three nodes for a standard normal ξ, and of five nodes for ξ².
_NORMAL_RULE = (-math.sqrt(3), 1 / 6), (0.0, 2 / 3), (math.sqrt(3), 1 / 6)
_SQUARE_RULE = (5 - math.sqrt(10), (7 + 2 * math.sqrt(10)) / 30), (5 + math.sqrt(10), (7 - 2 * math.sqrt(10)) / 30)


@inner
def fill_batch_means(side: Record, batches: Array) -> None:
    """Set `along` and `slope` of each bin of batches, from the side's present means."""
    deviation = math.sqrt(side.square)
    for batch in batches:
        batch.along = batch.square * side.along + batch.extra_along * deviation
        batch.slope = batch.square * side.slope + batch.extra_slope


@inner
def fill_clipping(clip: float, side: Record, batches: Array) -> None:
    """Set the clipping factors of each bin. Within a bin, the gradient's squared norm is taken as log-normal."""
    width = math.sqrt(math.log1p(side.norm_variance))
    for batch in batches:
        batch.clipping = batch.clipping_square = 0.0
    drift = noise = clipped_drift = clipped_noise = 0.0
    for normal, weight in _NORMAL_RULE:
        ratio = math.exp(width * normal) / (2 / 3 + math.cosh(width * math.sqrt(3)) / 3)
        for batch in batches:
            norm = math.sqrt(batch.norm_square * ratio)
            factor = clip / max(norm, clip)
            batch.clipping += weight * factor
            batch.clipping_square += weight * factor**2 * ratio
            share = weight * batch.probability * batch.square * factor
            drift += share
            noise += share * factor * ratio
            if norm > clip:
                clipped_drift += share
                clipped_noise += share * factor * ratio
    side.clipped_drift = clipped_drift / (drift + TINY)
    side.clipped_noise = clipped_noise / (noise + TINY)


@inline
def clipped_square(batches: Array) -> float:
    """Return the factor by which clipping multiplies the variance of the gradient noise."""
    total = 0.0
    for batch in batches:
        total += batch.probability * batch.square * batch.clipping_square
    return total


@inner
def fill_scaled_moments(optimiser: Optimiser, side: Record, batches: Array) -> None:
    """Set the side's moments of the scaled gradient. For signSGD they are those of the batches that are not zero."""
    along = slope = along_along = along_slope = slope_slope = normalised_along = normalised_slope = 0.0
    is_sign = optimiser.kind == SIGN
    for batch in batches:
        probability = batch.probability / side.nonzero if is_sign else batch.probability
        first = probability * batch.clipping
        second = probability * batch.clipping_square * (batch.normaliser**2 if is_sign else 1.0)
        along += first * batch.along
        slope += first * batch.slope
        normalised_along += first * batch.normaliser * batch.along
        normalised_slope += first * batch.normaliser * batch.slope
        along_along += second * batch.along**2
        along_slope += second * batch.along * batch.slope
        slope_slope += second * batch.slope**2
    side.scaled_along, side.scaled_slope = (normalised_along, normalised_slope) if is_sign else (along, slope)
    side.along_shift, side.slope_shift = normalised_along - along, normalised_slope - slope
    side.along_along, side.along_slope, side.slope_slope = along_along, along_slope, slope_slope


@inner
def find_sign_factors(momentum: float, t: int, side: Record, batches: Array, transforms: Array) -> None:
    """Set each bin's `normaliser` to the mean of 1/√(the velocity's noise variance), given that batch among its terms.

    That variance is a sum over past batches, so its Laplace transform is a product. The lags are taken in groups.
    """
    side.persistence = _persistence(momentum, t)
    lags_per_group = min(max(0.6 / (1 - momentum), 1.0), max((t + 1) / _LAG_GROUPS, 1.0))
    groups = min(int((t + 1) / lags_per_group + 0.5), _LAG_GROUPS) if momentum else 1
    decay = momentum**lags_per_group
    first_size = (1 - decay**2) / (1 - decay ** (2 * groups)) / lags_per_group / (clipped_square(batches) + TINY)
    product = transforms[_LAG_GROUPS]
    for k in range(NODES):
        product[k] = _ROOT_WEIGHTS[k]
    for group in range(groups):
        own = transforms[group]
        for k in range(NODES):
            own[k] = TINY
        for batch in batches:
            size = batch.square * batch.clipping_square * first_size * decay ** (2 * group)
            for k in range(NODES if batch.probability else 0):
                own[k] += batch.probability * exp(-_TAU[k] * size)
        for k in range(NODES):
            product[k] *= own[k] ** lags_per_group
    for batch in batches:
        batch.normaliser = 0.0
        for group in range(groups if batch.probability else 0):
            share_of_mean = decay**group * (1 - decay) / (1 - decay**groups)
            size = batch.square * batch.clipping_square * first_size * decay ** (2 * group)
            batch.normaliser += share_of_mean * _integral_without(size, product, transforms[group])
    noise = 0.0
    for batch in batches:
        noise += batch.probability * batch.square * batch.clipping_square * batch.normaliser**2
    side.noise_factor = noise / (clipped_square(batches) + TINY) if momentum else 1.0


@reducing
def _integral_without(size: float, product: Array, own: Array) -> float:
    """Integrate a product of Laplace transforms, in which the factor `own` is replaced by that of a known size."""
    total = 0.0
    for k in range(NODES):
        total += product[k] / own[k] * exp(-_TAU[k] * size)
    return total


@inner
def _persistence(momentum: float, t: int) -> float:
    """Sum over earlier steps the correlations of the part of sign(P) that is not linear in a normal velocity P."""
    total = 0.0
    for lag in range(1, min(t, int(4 / (1 - momentum))) + 1):
        growth = (1 - momentum ** (2 * (t - lag + 1))) / (1 - momentum ** (2 * (t + 1)))
        correlation = momentum**lag * math.sqrt(growth)
        total += math.asin(correlation) - correlation
    return 1 + 2 * total / (math.pi / 2 - 1)


@inner
def find_adam_factors(optimiser: Optimiser, t: int, side: Record, batches: Array, transform: Array) -> None:
    """Set the factors by which the fluctuations of Adam's second moment v change a step, for a gradient of pure noise.

    A gradient G makes up a share ω of the v that divides it. The rest of v is taken as a sum of equal shares, so its
    Laplace transform is a power of that of one. The means of ∂(G/√v)/∂G and of G²/v are then single integrals.
    """
    beta1 = optimiser.momentum
    history = side.history + TINY
    own_share = side.shared_history * (1 - beta1) / (1 - beta1 ** (t + 1)) / history
    sum_of_squared_shares = side.history_of_squares / history / history
    others = max((1 - own_share) ** 2 / max(sum_of_squared_shares - own_share**2, 1e-12), 1.0)
    relative = 1 / (clipped_square(batches) + TINY)
    for k in range(NODES):
        transform[k] = 0.0
    for batch in batches:
        size = batch.square * batch.clipping_square * relative * max(1 - own_share, 0.0) / others
        for k in range(NODES):
            transform[k] += batch.probability / math.sqrt(1 + 2 * _TAU[k] * size)
    for k in range(NODES):
        transform[k] = transform[k] ** others
    drift = unnormalised_drift = noise = 0.0
    for batch in batches:
        size = batch.square * batch.clipping_square * relative
        batch.normaliser, inverse = _integrals_with_own_gradient(size * own_share, transform)
        unnormalised_drift += batch.probability * batch.square * batch.clipping
        drift += batch.probability * batch.square * batch.clipping * batch.normaliser
        noise += batch.probability * size * inverse
    side.drift_factor = drift / (unnormalised_drift + TINY)
    for batch in batches:
        batch.normaliser /= side.drift_factor + TINY

    latest_share = max(side.latest_share, 1e-6)
    _find_responses(side, batches, relative, latest_share)
    side.noise_factor = noise
    # Momentum spreads a gradient over several steps. Since v changes between them, they are not fully correlated.
    correlation = beta1 * (1 - latest_share)
    averaged_share = 1 - (1 - beta1) * (1 + correlation) / ((1 + beta1) * (1 - correlation))
    side.decorrelation = averaged_share * side.quadratic_variance * sum_of_squared_shares / 4


@reducing
def _integrals_with_own_gradient(size: float, transform: Array) -> tuple[float, float]:
    """Return the means of ∂(ξ/√v)/∂ξ and of ξ²/v, where v is size·ξ² plus a term with this Laplace transform."""
    root = inverse = 0.0
    for k in range(NODES):
        spread = 1 + 2 * _TAU[k] * size
        value = transform[k] / (spread * math.sqrt(spread))
        root += _ROOT_WEIGHTS[k] * value
        inverse += _INVERSE_WEIGHTS[k] * value
    return root, inverse


@inner
def _find_responses(side: Record, batches: Array, relative: float, share: float) -> None:
    """Set how ln v responds to a new squared gradient that has this share of it. A large one counts for less.

    The slope of ln v is taken midway between adding the new term to v and putting it in place of an average one.
    """
    mean = mean_square = response = 0.0
    for batch in batches:
        size = batch.square * batch.clipping_square * relative
        for square, weight in _SQUARE_RULE:
            probability = batch.probability * weight
            rise = math.log1p(share * size * square) / share
            mean += probability * rise
            mean_square += probability * rise**2
            response += probability * size * square / (1 + share * (size * square - 1 / 2))
    side.linear_response = response
    side.quadratic_variance = mean_square - mean**2
