import pytest
from samples import image, ptx_of

from cudaaot.binary.ptx import read_ptx
from cudaaot.errors import NoImageError
from cudaaot.package.selection import cuda_for_ptx, select


def chosen(targets, sm, driver=None):
    holders = [(image(target, ptx_version="9.2")[0], None) for target in targets.split()]
    return str(select("k", holders, sm, driver, "NVIDIA X")[0].target)


@pytest.mark.parametrize(
    ("targets", "sm", "best"),
    [
        ("sm_100 sm_100a sm_100f", 100, "sm_100a"),
        ("sm_100a sm_100f", 103, "sm_100f"),
        ("sm_100f sm_103", 103, "sm_100f"),
        ("sm_86 sm_80", 89, "sm_86"),
        ("sm_80 sm_86", 80, "sm_80"),
        ("sm_80 compute_86", 86, "sm_80"),
        ("sm_80 compute_75 compute_90 compute_120", 100, "compute_90"),
    ],
)
def test_a_gpu_gets_the_best_image(targets, sm, best):
    assert chosen(targets, sm) == best


@pytest.mark.parametrize(
    ("targets", "sm", "message"),
    [
        ("sm_100a sm_80 sm_90a", 103, r'X of compute capability 10\.3.* sm_80, sm_90a, sm_100a; add "sm_103"'),
        ("sm_80 sm_86", 90, r'9\.0.* sm_80, sm_86; add "sm_90"'),
        ("sm_90 compute_90", 89, r'8\.9.* sm_90, compute_90; add "sm_89"'),
    ],
)
def test_with_no_image_the_error_names_the_gpu_the_targets_and_what_to_add(targets, sm, message):
    with pytest.raises(NoImageError, match=message):
        chosen(targets, sm)


def test_ptx_newer_than_the_driver_is_refused_with_both_versions():
    assert chosen("sm_80 compute_80", 90, (13, 2)) == "compute_80"
    assert chosen("sm_80 compute_80", 86, (13, 0)) == "sm_80"
    with pytest.raises(NoImageError, match=r'CUDA 13\.2, and this one is for CUDA 13\.0; add "sm_90" .* update'):
        chosen("sm_80 compute_80", 90, (13, 0))


def test_the_installed_compilers_ptx_needs_a_driver_of_its_own_version():
    from cuda.bindings import nvrtc

    assert cuda_for_ptx(read_ptx(ptx_of("__global__ void k() {}")).ptx_version) == nvrtc.nvrtcVersion()[1:]
