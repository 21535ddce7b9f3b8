"""A batch in the coordinates of the iterate, which is all that prox-linear and SGD need of it."""

from itercast.compiled import expanded, inner
from itercast.compiled.lanes import Lanes, Rows, broadcast
from itercast.problems.geometry import Point, moved, polar
from itercast.simulate.rank_one.vectors import Workspace, draw_normal, sum_over_samples

BATCH_VECTORS = 5
G, G_TILDE, F1, F2, R = range(BATCH_VECTORS)  # These are Xμ, Zν, f₁ = G̃∘h, f₂ = G∘h̃ and the residual.


@inner
def draw_batch(state: Point, sigma: float, work: Workspace) -> None:
    """Draw a batch's vectors. g and h are the parts of X along the iterate and towards the truth."""
    vectors = work.vectors
    for index in range(BATCH_VECTORS):
        draw_normal(vectors[index], work)
    L, c, s = polar(state[0], state[1])
    L_tilde, c_tilde, s_tilde = polar(state[2], state[3])
    e = c * c_tilde - L * L_tilde
    for i in range(vectors.shape[1]):
        g = vectors[G, i]
        g_tilde = vectors[G_TILDE, i]
        h = vectors[F1, i]
        h_tilde = vectors[F2, i]
        noise = vectors[R, i]
        vectors[R, i] = (
            (e * g + s * c_tilde * h) * g_tilde + (c * s_tilde * g + s * s_tilde * h) * h_tilde + sigma * noise
        )
        vectors[G, i] = L * g
        vectors[G_TILDE, i] = L_tilde * g_tilde
        vectors[F1, i] = L_tilde * g_tilde * h
        vectors[F2, i] = L * g * h_tilde


@inner
def projections_on_planes(v: Rows, work: Workspace) -> tuple[Lanes, Lanes, Lanes]:
    """Return (G∘G̃)ᵀv, f₁ᵀv and f₂ᵀv, which give the move Aᵀv within the planes of the iterate and the truth."""
    vectors = work.vectors
    along = towards = towards_tilde = broadcast(0.0)
    for i in range(len(v)):
        along += vectors[G, i] * vectors[G_TILDE, i] * v[i]
        towards += vectors[F1, i] * v[i]
        towards_tilde += vectors[F2, i] * v[i]
    return sum_over_samples(along, work), sum_over_samples(towards, work), sum_over_samples(towards_tilde, work)


@expanded
def move_by(state: Point, v: Rows, eta2: Lanes, eta2_tilde: Lanes, work: Workspace) -> Point:
    """Return the state after the move Aᵀv, whose parts outside those planes have the squared lengths η² and η̃²."""
    along, dw, dw_tilde = projections_on_planes(v, work)
    alpha, beta = moved(state[0], state[1], along / polar(state[0], state[1])[0], dw, eta2)
    alpha_tilde, beta_tilde = moved(state[2], state[3], along / polar(state[2], state[3])[0], dw_tilde, eta2_tilde)
    return alpha, beta, alpha_tilde, beta_tilde
