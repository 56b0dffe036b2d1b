import json

import pytest
from projects import run_cli
from samples import image, kernel, package, saved


@pytest.fixture
def folder(tmp_path):
    images = image("sm_80", kernel("k")), image("sm_90", kernel("k"), kernel("new\x1b[2J"))
    return saved(tmp_path / "k.cudaaot", package(*images)).parent


def test_it_lists_the_files_that_it_wrote(folder):
    result = run_cli("export", "k.cudaaot", "--format", "cubin", cwd=folder)
    assert (result.stdout, result.stderr) == ("dist/m.k.sm_80.cubin\ndist/m.k.sm_90.cubin\n", "")
    assert all((folder / line).is_file() for line in result.stdout.splitlines())


def test_a_kernel_that_is_left_out_is_reported_as_text(folder):
    result = run_cli("export", "k.cudaaot", "--format", "package", "--target", "8.6", "-o", "o", "--json", cwd=folder)
    assert json.loads(result.stdout) == {
        "files": ["o/demo.sm_86.cudaaot"],
        "missing": [{"kernel": "new\x1b[2J", "variant": {}}],
    }
    assert result.stderr == "warning: left out 1 kernel with no image for these targets: new\\x1b[2J\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("k.cudaaot --format cubin --target hopper", 2, "is not a target"),
        ("k.cudaaot --format python --requires numpy", 2, "only for --format wheel"),
        ("k.cudaaot --format cubin --target sm_120", 1, "no image for sm_120. It has sm_80, sm_90"),
        ("k.cudaaot --format cubin -o k.cudaaot/below", 1, "Not a directory"),
        ("k.cudaaot --format package -o slim.cudaaot", 2, "-o takes a folder"),
        ("absent --format wheel", 1, "absent: No such file"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(arguments, status, message, folder):
    result = run_cli("export", *arguments.split(), cwd=folder)
    assert result.returncode == status and message in result.stderr
    assert [path.name for path in folder.iterdir()] == ["k.cudaaot"]
