import pytest

import cudaaot
from cudaaot.toolchain.options import Options, parse_options


@pytest.mark.parametrize("words", [["-std=c++20"], ["--std", "c++20"], ["-std c++20"], ["-std=c++17", "--std=c++20"]])
def test_an_option_may_be_spelled_as_nvcc_allows(words):
    assert parse_options(words) == Options(front_end=("--std=c++20",))


def test_host_options_change_no_device_code():
    assert parse_options(["-O3", "-g", "-t4", "-lcudart", "-L", "lib", "--threads=0", "-m64"]) == Options()


def test_each_option_reaches_its_stages():
    options = parse_options(
        ["-lineinfo", "--fmad=false", "-Xptxas", "-O1,-dlcm=cg", "-Xcompiler=-fPIC", "-DA=x=1", "-UB"]
    )
    assert options.front_end == ("--generate-line-info", "--fmad=false")
    assert options.assembler == ("--generate-line-info", "-O1", "-dlcm=cg", "--fmad=false")
    assert options.nvcc == ("--compiler-options=-fPIC",)
    assert options.defines == (("A", "x=1"), ("B", None))


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("--frobnicate", "is not an nvcc option"),
        ("-linenfo", 'did you mean "--generate-line-info"'),
        ("-lto", 'link = "lto"'),
        ("kernel.cu", "is not an nvcc option"),
        ("", "is not an nvcc option"),
        ("-maxrregcount", "needs a value"),
        ("-lineinfo -G", "takes no value"),
        ("-O3 -G", "as a string of its own"),
        ("-rdc=true", 'link = "rdc"'),
    ],
)
def test_a_wrong_option_is_named(word, complaint):
    with pytest.raises(cudaaot.ManifestError, match=f'"{word}".*{complaint}'):
        parse_options([word])
