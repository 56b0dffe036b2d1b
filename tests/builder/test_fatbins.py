"""A fatbin as a source."""

import pytest
from building import FILL, build, code, images, kernels
from objects import bundle, nvcc
from samples import assembled, cubin_of, fatbin_of, ptx_of

import cudaaot

pytestmark = pytest.mark.slow

OTHER = "__global__ void other(float* x) { *x = 2; }"


def from_fatbin(folder, data, targets, **settings):
    return build(folder, None, 'sources = "*.fatbin"', targets, {"k.fatbin": data}, **settings)


def targets(result):
    return [str(image.target) for image in images(result)]


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_its_cubins_and_ptx_are_packaged_as_they_are(tmp_path, mode):
    result = from_fatbin(tmp_path, fatbin_of(FILL, mode), 'targets = [80, 86, 89, 90]\nptx = "compute_75"')
    assert targets(result) == ["sm_80", "sm_90", "compute_75"] and result.messages == ()
    assert code(result)[:2] == [cubin_of(FILL, "sm_80"), cubin_of(FILL, "sm_90")]
    assert [param.size for param in kernels(result)["fill"].params] == [8]


def test_a_target_with_no_cubin_is_assembled_from_its_ptx_or_is_left_out(tmp_path):
    data = bundle(("sm_80", cubin_of(FILL, "sm_80")), ("compute_90", ptx_of(FILL, "compute_90")))
    result = from_fatbin(tmp_path, data, "targets = [75, 80, 120]\nptx = 80")
    assert targets(result) == ["sm_80", "sm_120"]
    left_out = "{}/k.fatbin: warning: it is left out for {}, since it has only sm_80, compute_90"
    assert result.messages == (
        left_out.format(tmp_path, "sm_75"),
        "note: k.fatbin has no cubin for sm_120, so one is assembled from its compute_90",
        left_out.format(tmp_path, "compute_80"),
    )


def test_the_cubin_of_the_very_target_comes_before_a_better_one(tmp_path):
    names = ["sm_90", "sm_90a", "sm_100f"]
    data = bundle(*((name, assembled(ptx_of(FILL), name)[0]) for name in names))
    assert targets(from_fatbin(tmp_path, data, "targets = [90, 103]")) == ["sm_90", "sm_100f"]
    assert targets(from_fatbin(tmp_path, data, 'targets = "sm_90a"')) == ["sm_90a"]


def test_one_that_serves_no_target_is_still_an_input(tmp_path):
    def again(held):
        files = {"old.fatbin": bundle((held, cubin_of(OTHER, held)))}
        return build(tmp_path, FILL, 'sources = ["k.cu", "old.fatbin"]', files=files, depfile=tmp_path / "d")

    for held in ("sm_75", "sm_80"):
        assert again(held).messages[0].endswith(f"since it has only {held}")
    assert "old.fatbin" in (tmp_path / "d").read_text()
    assert sorted(kernels(again("sm_90"))) == ["fill", "other"]


def test_fatbins_that_follow_each_other_are_separate_sources(tmp_path):
    data = bundle(("sm_90", cubin_of(FILL))) + bytes(8) + bundle(("sm_90", cubin_of(OTHER)))
    found = images(from_fatbin(tmp_path, data, "targets = 90"))
    assert [(image.source, image.kernels[0].name) for image in found] == [
        ("k.fatbin#1", "fill"),
        ("k.fatbin#2", "other"),
    ]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "it is not a fatbin"),
        (lambda data: cubin_of(FILL), "it is not a fatbin"),
        (lambda data: data[:-9], "a fatbin is cut short"),
        (lambda data: data[:8] + bytes(8), "it has no device code"),
        (lambda data: data[:150] + bytes(99) + data[249:], "its image for sm_80: its compressed data is damaged"),
        (lambda data: nvcc(FILL, "-fatbin -rdc=true -gencode arch=compute_80,code=lto_80"), "it has only LTO IR"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, damage, words):
    with pytest.raises(cudaaot.BuildError, match=rf"k\.fatbin: (error: )?{words}"):
        from_fatbin(tmp_path, damage(fatbin_of(FILL)), "targets = 80")
