"""A batch, seen from the iterate: all that prox-linear and SGD need of it. A trailing t stands for a tilde."""

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, Rows, broadcast
from itercast.problems.geometry import Point, moved, polar
from itercast.simulate.rank_one.vectors import Space, draw_normal, summed

BATCH_SLOTS = 5
G, GT, F1, F2, R = range(BATCH_SLOTS)  # the slots of G = Xμ, G̃ = Zν, f₁ = G̃∘h, f₂ = G∘h̃ and the residual


@inner
def draw_batch(state: Point, sigma: float, space: Space) -> None:
    """g and h are the parts of X along the iterate and towards the truth."""
    at = space.vectors
    for slot in range(BATCH_SLOTS):
        draw_normal(at[slot], space)
    L, c, s = polar(state[0], state[1])
    Lt, ct, st = polar(state[2], state[3])
    e = c * ct - L * Lt
    for i in range(at.shape[1]):
        g = at[G, i]
        gt = at[GT, i]
        h = at[F1, i]
        ht = at[F2, i]
        noise = at[R, i]
        at[R, i] = (e * g + s * ct * h) * gt + (c * st * g + s * st * h) * ht + sigma * noise
        at[G, i] = L * g
        at[GT, i] = Lt * gt
        at[F1, i] = Lt * gt * h
        at[F2, i] = L * g * ht


@inner
def in_planes(v: Rows, space: Space) -> tuple[Lanes, Lanes, Lanes]:
    """(G∘G̃)ᵀv, f₁ᵀv and f₂ᵀv."""
    at = space.vectors
    along = towards = towardst = broadcast(0.0)
    for i in range(len(v)):
        along += at[G, i] * at[GT, i] * v[i]
        towards += at[F1, i] * v[i]
        towardst += at[F2, i] * v[i]
    return summed(along, space), summed(towards, space), summed(towardst, space)


@inner
def move_by(state: Point, v: Rows, eta2: Lanes, eta2t: Lanes, space: Space) -> Point:
    """The state after adding Aᵀv, whose parts outside the planes of iterate and truth have squared lengths η², η̃²."""
    along, dw, dwt = in_planes(v, space)
    alpha, beta = moved(state[0], state[1], along / polar(state[0], state[1])[0], dw, eta2)
    alphat, betat = moved(state[2], state[3], along / polar(state[2], state[3])[0], dwt, eta2t)
    return alpha, beta, alphat, betat
