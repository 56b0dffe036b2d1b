"""The model of kernels/model, against NumPy in float64."""

import json
import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from projects import ROOT

import cudaaot
from kernels.model.model import Model, Weights

pytestmark = pytest.mark.gpu

LAYERS, WIDTH, HIDDEN = 4, 328, 1096  # no multiples of any tile


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    pytest.importorskip("cutlass_library")
    output = tmp_path_factory.mktemp("model") / "model.cudaaot"
    return cudaaot.build(ROOT / "kernels/model", output=output, targets=["native"]).package


@pytest.fixture(scope="module")
def weights():
    return Weights.random(LAYERS, WIDTH, HIDDEN)


def inputs(steps, tokens):
    return np.random.default_rng().standard_normal((steps, tokens, WIDTH)).astype(np.float16)


def assert_matches_reference(result, x, weights):
    x = x.astype(np.float64)
    for gain, up, down in zip(*(array.astype(np.float64) for array in weights), strict=True):
        wide = (x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain) @ up.T
        x = x + (0.5 * wide * (1 + np.vectorize(math.erf)(wide / math.sqrt(2)))) @ down.T
    assert np.linalg.norm(result - x) / np.linalg.norm(x) < 2e-3
    np.testing.assert_allclose(result, x, atol=0.02)


@pytest.mark.parametrize("tokens", [1, 131])
@pytest.mark.parametrize(("tile_m", "tile_n"), [(64, 16), (64, 64), (128, 128)])
@pytest.mark.parametrize("path", ["hopper", "ampere"])
def test_every_variant_replays_with_new_inputs(model_path, weights, path, tile_m, tile_n, tokens):
    if path == "hopper" and cudaaot.Device().capability != (9, 0):
        pytest.skip("needs compute capability 9.0")
    package = cudaaot.load(model_path)
    narrowed = SimpleNamespace(
        kernel=package.kernel,  # built for one GPU, the package has only one norm
        kernels=lambda name: package.kernels(f"{path}/{name}", M=tile_m, N=tile_n),
    )
    model = Model(narrowed, weights, tokens)
    for x in inputs(2, tokens):
        assert_matches_reference(model(x), x, weights)


def test_memory_comes_from_the_pool_once(model_path, weights):
    pool = cudaaot.Device().pool
    model = Model(cudaaot.load(model_path), weights)
    first, *others = inputs(20, 1)
    result = model(first)
    used = pool.stats().used
    assert used >= sum(array.nbytes for array in weights)
    for x in others:
        model(x)
    assert pool.stats().used == used
    np.testing.assert_array_equal(model(first), result)


def test_an_input_of_another_shape_is_refused(model_path, weights):
    with pytest.raises(ValueError, match=rf"shape \(2, {WIDTH}\), but got one of \(1, {WIDTH}\)"):
        Model(cudaaot.load(model_path), weights, tokens=2)(inputs(1, 1)[0])


def test_the_app_needs_no_pytorch_and_no_compiler_and_keeps_its_choices(model_path, weights, tmp_path):
    steps, choices = inputs(3, 1), tmp_path / "choices.json"
    weights.save(tmp_path)
    np.save(tmp_path / "in.npy", steps)
    files = [tmp_path, tmp_path / "in.npy", tmp_path / "out.npy", "--package", model_path, "--choices", choices]
    script = "import sys; from kernels.model.app import main; main(); print(*sys.modules)"

    def run_app():
        run = subprocess.run(
            [sys.executable, "-c", script, *files], cwd=ROOT, capture_output=True, text=True, timeout=60
        )
        assert run.returncode == 0, run.stderr
        assert not {"torch", "cudaaot.builder", "cudaaot.toolchain"} & set(run.stdout.split())
        assert_matches_reference(np.load(tmp_path / "out.npy"), steps, weights)
        return json.loads(choices.read_text())

    tuned = run_app()
    assert sorted(label.split()[0] for label in tuned.values()) == ["down", "up"]
    # Tiles that tuning would not pick for one token.
    edited = {entry: f"{label.split()[0]} (M=128, N=128)" for entry, label in tuned.items()}
    choices.write_text(json.dumps(edited))
    assert run_app() == edited
