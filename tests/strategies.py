"""Inputs from the whole accepted range."""

import math

from hypothesis import strategies as st

from itercast import Problem, State


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


def sizes(least, digits=15):
    return powers(0, digits).map(lambda x: max(least, int(x)))


lams = powers(-15, 18)


def problems(digits=15):
    return st.builds(Problem, sizes(3, digits), st.just(0.0) | powers(-12, 9), st.none() | sizes(3, digits))


@st.composite
def states(draw):
    coordinates = []
    for _ in range(2):
        norm, angle = draw(powers(-8.9, 8.9)), draw(st.sampled_from([0, math.pi / 2]) | st.floats(0, math.pi))
        coordinates += [norm * math.cos(angle), norm * math.sin(angle)]
    return State(*coordinates)
