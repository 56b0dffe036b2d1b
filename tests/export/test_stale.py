import os
import shutil

import pytest
from samples import cubin_of, image, kernel, package, saved

from cudaaot.export.formats import export
from cudaaot.targets import Target


def source(name, target="sm_90", symbol="k", **labels):
    cubin = cubin_of(f'extern "C" __global__ void {symbol}() {{}}', target)
    return image(target, kernel(symbol), source=name, content=cubin, **labels)


@pytest.fixture
def exporting(tmp_path):
    def run(*images, format_="fatbin", name="demo", targets=()):
        return export(saved(tmp_path / "k.cudaaot", package(*images, name=name)), format_, tmp_path / "out", targets)

    return run


@pytest.fixture
def attributes(tmp_path):
    try:
        os.setxattr(tmp_path, "user.test", b"")
    except OSError:
        pytest.skip("needs a file system with extended attributes")


@pytest.mark.parametrize("format_", ["fatbin", "cubin"])
@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize(("name", "n"), [("b/k.cu", "1"), ("a/k.cu", "2")])
def test_a_file_that_is_renamed_leaves_nothing_behind(exporting, tmp_path, monkeypatch, format_, is_marked, name, n):
    if not is_marked:
        monkeypatch.setattr(os, "setxattr", lambda *_: None)
    first = source("a/k.cu", variant=(("N", "1"),))
    before = exporting(first, format_=format_)
    after = exporting(first, source(name, variant=(("N", n),)), format_=format_)
    assert (after.removed, sorted((tmp_path / "out").iterdir())) == (before.files, sorted(after.files))


def test_the_file_of_a_removed_source_goes_and_nobody_elses(exporting, tmp_path, attributes):
    _, gone, edited = exporting(source("kept.cu"), source("gone.cu"), source("edited.cu")).files
    edited.write_bytes(b"mine")
    shutil.copy2(gone, gone.with_name("m.gone_copy.fatbin"))
    exporting(source("theirs.cu"), name="another")
    assert exporting(source("kept.cu")).removed == [gone]
    assert len(os.listdir(tmp_path / "out")) == 4


def test_an_unmarked_file_with_other_kernels_stays(exporting, monkeypatch):
    monkeypatch.setattr(os, "setxattr", lambda *_: None)
    (theirs,) = exporting(source("k.cu", symbol="other"), name="another").files
    assert not exporting(source("a/k.cu"), source("b/k.cu")).removed and theirs.exists()


def test_exports_for_different_targets_share_a_folder(exporting, attributes):
    both = source("k.cu", "sm_80"), source("k.cu")
    (first,) = exporting(*both, format_="cubin", targets=[Target(80)]).files
    assert exporting(*both, format_="cubin", targets=[Target(90)])[2:4] == ([], [])
    assert exporting(both[1], format_="cubin").outdated == [first] and first.exists()
    assert exporting(source("other.cu"), format_="cubin").outdated == [first]
