import numpy as np
import pytest
from scipy import stats

from itercast.compiled import kernel
from itercast.compiled.draws import chi_square, fill_normal, key_of, open_stream
from itercast.compiled.lanes import aligned, as_rows


@kernel
def draw(key, index, dof, stream, out):
    open_stream(as_rows(stream), key, index)
    if dof:
        for i in range(len(out)):
            as_rows(out)[i] = chi_square(as_rows(stream), dof)
    else:
        fill_normal(as_rows(stream), as_rows(out))


def sample(seed, rows, dof=0.0, index=0):
    stream, out = aligned(4), aligned(rows)
    draw(key_of(seed), index, float(dof), stream, out)
    return stream, out


def test_normals_are_box_muller_on_numpys_own_generator(seed):
    opened, _ = sample(seed, 0)
    generator = np.random.SFC64()
    generator.state = generator.state | {"state": {"state": opened.view(np.uint64)[:, 3].copy()}}
    first, second = generator.random_raw(20_000).reshape(-1, 2).T
    uniform = [1 - (word >> np.uint64(12)) / 2**52 for word in (first, second)]
    radius, angle = np.sqrt(-2 * np.log(uniform[0])), (uniform[1] - 0.5) * np.pi
    expected = [radius * np.sin(angle), np.where(second & np.uint64(1), -1, 1) * radius * np.cos(angle)]
    np.testing.assert_allclose(sample(seed, 20_000)[1][:, 3], np.ravel(expected, order="F"), atol=1e-11)


def test_lanes_and_streams_are_normal_and_unrelated(seed):
    draws = np.hstack([sample(seed, 100_001, index=index)[1] for index in (0, 1)])
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-4
    assert np.abs(np.corrcoef(draws.T) - np.eye(16)).max() < 5.5 / np.sqrt(len(draws))


@pytest.mark.parametrize("dof", [1, 2, 3, 198, 10**9, 10**15])
def test_chi_square(dof, seed):
    draws = sample(seed, 20_000, dof)[1].ravel()
    law = stats.chi2(dof) if dof < 10**12 else stats.norm(dof, np.sqrt(2 * dof))
    assert stats.kstest(draws, law.cdf).pvalue > 1e-4
