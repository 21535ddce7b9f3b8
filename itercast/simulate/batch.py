"""A batch, seen from the iterate: all that prox-linear and SGD need of it. A trailing t stands for a tilde."""

import numpy as np

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, Rows, spread
from itercast.model.geometry import Point, moved, polar
from itercast.simulate.vectors import Space, draw_normal, summed

BATCH_SLOTS = 5


@inner
def draw_batch(state: Point, sigma: float, space: Space) -> tuple[Rows, Rows, Rows, Rows, Rows]:
    """G = Xμ, G̃ = Zν, f₁ = G̃h, f₂ = Gh̃ and the residual r, where h and h̃ are X and Z towards the truth."""
    for slot in range(BATCH_SLOTS):
        draw_normal(space.vectors[slot], space)
    G, Gt, f1, f2, r = space.vectors[0], space.vectors[1], space.vectors[2], space.vectors[3], space.vectors[4]
    L, c, s = polar(state[0], state[1])
    Lt, ct, st = polar(state[2], state[3])
    e = c * ct - L * Lt
    for i in range(len(r)):
        g, gt, h, ht, noise = G[i], Gt[i], f1[i], f2[i], r[i]
        r[i] = (e * g + s * ct * h) * gt + (c * st * g + s * st * h) * ht + sigma * noise
        G[i], Gt[i], f1[i], f2[i] = L * g, Lt * gt, Lt * gt * h, L * g * ht
    return G, Gt, f1, f2, r


@inner
def move_by(state: Point, v: Rows, eta2: Lanes, eta2t: Lanes, space: Space) -> Point:
    """The state after adding Aᵀv, whose parts outside the planes of iterate and truth have squared lengths η², η̃²."""
    G, Gt, f1, f2 = space.vectors[0], space.vectors[1], space.vectors[2], space.vectors[3]
    along = dw = dwt = spread(0.0)
    for i in range(len(v)):
        along += G[i] * Gt[i] * v[i]
        dw += f1[i] * v[i]
        dwt += f2[i] * v[i]
    along = summed(along, space)
    L, Lt = np.sqrt(state[0] ** 2 + state[1] ** 2), np.sqrt(state[2] ** 2 + state[3] ** 2)
    alpha, beta = moved(state[0], state[1], along / L, summed(dw, space), eta2)
    alphat, betat = moved(state[2], state[3], along / Lt, summed(dwt, space), eta2t)
    return alpha, beta, alphat, betat
