"""The compiled loop over trials and steps. Arrays have a first axis of trials, and a truth is laid out as θ is."""

from typing import NamedTuple

from itercast.algorithms.compiled_chain import CompiledChain, descend
from itercast.compiled import inner, kernel
from itercast.simulate.gradients.draws import Model, Workspace, draw_gradient, factor
from itercast.support.checks import Array


class Block(NamedTuple):
    """Some trials that one thread runs together."""

    model: Model
    work: Workspace
    streams: Array  # These are the states of the trials' random number generators.
    truth: Array


class Descent(NamedTuple):
    """A compiled method with its learning rates, and the vectors that it uses for one trial after another."""

    chain: CompiledChain
    rates: Array
    directions: Array  # A run leaves here the direction of each trial's last step.
    average: Array
    state: Array


@kernel
def run_trials(block: Block, descent: Descent, theta: Array, kept: Array, triangles: Array, stop: Array) -> None:
    """Run each trial from its θ to the end, and record R over (trial, kept step, side). The last step must be kept."""
    model, work, streams, truth = block
    chain, rates, directions, average, state = descent
    for trial in range(len(theta)):
        iterate = theta[trial]
        for j in range(len(iterate)):
            average[j] = iterate[j]
            for row in range(len(state)):
                state[row, j] = 0.0
        factor(model, work, truth[trial], 0, model.truths)
        recorded = 0
        for t in range(len(rates) + 1):
            is_kept = t == kept[recorded]
            measures_average = is_kept and chain.average > 0
            factor(model, work, average if measures_average else iterate, model.truths, model.width)
            if is_kept:
                _copy_triangles(work.triangle, triangles[trial, recorded])
                recorded += 1
            if t == len(rates) or stop[0]:
                break
            if measures_average:
                factor(model, work, iterate, model.truths, model.width)
            draw_gradient(model, work, streams[trial], directions[trial])
            descend(chain, directions[trial], iterate, average, state, rates[t], t)


@inner
def _copy_triangles(source: Array, out: Array) -> None:
    for side in range(len(source)):
        for row in range(source.shape[1]):
            for column in range(source.shape[2]):
                out[side, row, column] = source[side, row, column]
