import pytest

import cudaaot

pytestmark = pytest.mark.gpu

# A chain of STEPS dependent operations, which the compiler cannot shorten.
SOURCE = """
template <int STEPS>
__global__ void chain(float* x) {
    float value = *x;
    for (int i = 0; i < STEPS; i++) value = value * value + 0.125f;
    *x = value;
}
"""


@pytest.fixture(scope="module")
def chains():
    names = [f"chain<{steps}>" for steps in (1, 400, 800, 400_000, 500_000)]
    package = cudaaot.compile(SOURCE, target="native", kernels=names)
    return lambda *lengths: [package.kernel(f"chain<{steps}>") for steps in lengths]


@pytest.mark.parametrize("lengths", [(500_000, 400_000), (400_000, 500_000), (800, 1, 400, 500_000), (800, 400)])
def test_the_shortest_kernel_wins_even_if_it_is_shorter_than_a_launch(chains, stream, lengths):
    x = stream.zeros(1, "float32")
    best = cudaaot.tune(chains(*lengths), lambda kernel: kernel.bind(x, grid=1, block=1), stream=stream)
    assert best.name == f"chain<{min(lengths)}>"


def test_trials_run_after_the_callers_work_and_end_before_tune_returns(chains, stream, stall):
    x = stream.zeros(1, "float32")
    (kernel,) = chains(400)
    kernel.info()
    stall(stream)
    stream.fill(x, 2.0)  # the chain runs away from here, and settles from 0
    cudaaot.tune([kernel], lambda kernel: kernel.bind(x, grid=1, block=1), stream=stream)
    assert stream.query()
    assert stream.download(x)[0] == float("inf")


def test_it_takes_the_default_stream(chains):
    x = cudaaot.pinned(1, "float32")
    best = cudaaot.tune(chains(400_000, 1), lambda kernel: kernel.bind(x, grid=1, block=1), stream=0)
    assert best.name == "chain<1>"
