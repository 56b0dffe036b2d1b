import re
import shlex
import subprocess

import pytest
from building import FILL, TOOLKIT, build, code, machine_code, needs_nvcc, nvcc_cubin

import cudaaot
from cudaaot.toolchain.options import Options, parse_options


@pytest.mark.parametrize("words", [["-std=c++20"], ["--std", "c++20"], ["-std c++20"], ["-std=c++17", "--std=c++20"]])
def test_an_option_may_be_spelled_as_nvcc_allows(words):
    assert parse_options(words) == Options(front_end=("--std=c++20",))


def test_host_options_change_no_device_code():
    assert parse_options(["-g", "-t4", "--threads=0", "-m64"]) == Options()


def test_libraries_and_their_folders_keep_their_order():
    options = parse_options(["-lcudart", "-L", "my lib", "--library=a,b", "-L/x,y", "-l:c.a"])
    assert options == Options(libraries=("cudart", "a", "b", ":c.a"), library_folders=("my lib", "/x", "y"))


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


@pytest.mark.parametrize(
    ("words", "defines"),
    [
        (["-DN=4,SCALE=2"], [("N", "4"), ("SCALE", "2")]),
        (["-DN=1<<4, SCALE=f(1,M=2),E="], [("N", "1<<4"), ("SCALE", "f(1,M=2)"), ("E", "")]),
        (["-DA,B=2"], [("A", "1"), ("B", "2")]),
        (["-DT=pair<int,int>"], [("T", "pair<int,int>")]),
        (["-DT=pair<int\\,int>"], [("T", "pair<int,int>")]),
        (["-DLIST=1,2,3"], [("LIST", "1,2,3")]),
        (["-DSAME=a,b==c"], [("SAME", "a,b==c")]),
        (['-DTEXT="a,b=c"'], [("TEXT", '"a,b=c"')]),
        (["-DADD(a,b)=a+b"], [("ADD(a,b)", "a+b")]),
        (["-UA,B", "-DA=2"], [("A", None), ("B", None), ("A", "2")]),
        (["-DN=1", "-Xcompiler", "-DN=2,-fPIC,-UM"], [("N", "2"), ("M", None), ("N", "1")]),
        (["--compiler-options=-D N=2 -Wall"], [("N", "2")]),
    ],
)
def test_macros_are_split_and_ordered_as_by_nvcc(words, defines):
    options = parse_options(words)
    assert (list(options.defines), options.needs_nvcc) == (defines, None)


@pytest.mark.parametrize("word", ["-funsigned-char", "-include,first.h", "-Iinc", "-Wp,-DN=1", "-std=c++20"])
def test_a_host_option_that_may_change_device_code_needs_nvcc(word):
    assert parse_options(["-Xcompiler", f"-fPIC,-Wall,-O3,{word}"]).needs_nvcc.startswith(word[:3])


@pytest.mark.parametrize("word", ["-ltoir", "-x c++"])
def test_an_option_that_gives_no_image_is_named_in_a_warning(tmp_path, word):
    result = build(tmp_path, FILL, f'sources = "k.cu"\noptions = ["{word}", "-Werror all-warnings"]')
    assert result.messages == (f"warning: the option {word} is ignored",)


def assembler_options(words):
    """What nvcc passes to ptxas, beyond what it always does."""
    command = [TOOLKIT.parts["nvcc"], "--dryrun", "-cubin", "-arch=sm_90", *words, "-x", "cu", "/dev/null"]
    (line,) = re.findall(r"ptxas (.*)", subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    return {word for word in shlex.split(line) if word.startswith("-")} - {"-arch=sm_90", "-m64", "-o"}


@needs_nvcc
@pytest.mark.parametrize(
    "line",
    [
        *("-G", "-G -dopt=on", "-dopt=on", "-lineinfo", "-w", "-Ofc=max", "-O3", "-restrict", "-std=c++20"),
        *(
            "--device-stack-protector=true",
            "-maxrregcount=32",
            "-fmad=false",
            "--use_fast_math",
            "-res-usage",
            "-jtd=50",
        ),
    ],
)
def test_the_assembler_gets_what_nvcc_gives_it(line):
    def named(options):
        short = {"g": "device-debug", "w": "disable-warnings"}
        names = (option.lstrip("-").partition("=")[0] for option in options)
        return {short.get(name, name) for name in names}

    assert named(parse_options(line.split()).assembler) == named(assembler_options(line.split()))


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["-Xcompiler -DSCALE=2", "-DN=4,SCALE=2", "--device-stack-protector=true", "-G -dopt=on", "-Ofc=max"]
)
def test_an_option_gives_nvccs_machine_code(tmp_path, line):
    source = """
        #ifndef SCALE
        #define SCALE 1
        #endif
        __global__ void k(int* x) {
          volatile int local[16];
          local[x[0]] = SCALE;
          x[1] = local[x[2]];
        }
    """
    result = build(tmp_path, source, f'sources = "k.cu"\noptions = "{line}"')
    assert result.messages == ()
    assert machine_code(code(result)[0]) == machine_code(nvcc_cubin(tmp_path / "k.cu", *line.split()))


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize("line", ["-fmad=false", "--use_fast_math", "--use_fast_math -ftz=false", "-prec-div=false"])
def test_link_time_optimization_keeps_the_floating_point_options(tmp_path, line):
    source = "__global__ void k(float* x) { x[0] = x[1] * x[2] + x[3], x[4] = x[5] / x[6] + sqrtf(x[7]); }"
    result = build(tmp_path, source, f'sources = "k.cu"\nlink = "lto"\noptions = "{line}"')
    assert machine_code(code(result)[0]) == machine_code(nvcc_cubin(tmp_path / "k.cu", *line.split()))
