"""Object files and static libraries in a linked module."""

import random
import re
from contextlib import nullcontext

import pytest
from building import FILL, TOOLKIT, build, code, images, kernels, machine_code
from objects import BY, CALLER, FACTOR, SPARE, archive, bundle, holding, host_object, nvcc
from projects import write_project
from samples import assembled, ptx_of
from watching import empty_cache

import cudaaot
from cudaaot.binary import fatbin
from cudaaot.builder.cache.local import Cache
from cudaaot.builder.cache.stat_memo import StatMemo
from cudaaot.builder.inputs import libraries
from cudaaot.builder.inputs.tools import find_tools
from cudaaot.builder.job import Job
from cudaaot.builder.settings import resolve_settings
from cudaaot.builder.worker.image import _final_code
from cudaaot.targets import Target
from cudaaot.toolchain.nvjitlink import Input

pytestmark = pytest.mark.slow

BY_OPTION = 'options = ["-Llib", "-lvendor"]'
ONLY_LTO = "-dc -gencode arch=compute_80,code=lto_80"


@pytest.fixture(scope="module")
def vendor():
    """`by` needs a member before it, and nothing needs the first two."""
    return archive(host=host_object(), spare=nvcc(SPARE), factor=nvcc(FACTOR), by=nvcc(BY))


def link(folder, files, module=BY_OPTION, source=CALLER, sources='"k.cu"', kind="rdc", targets="80", **settings):
    module = f'sources = [{sources}]\nlink = "{kind}"\n{module}'
    return build(folder, source, module, f"targets = [{targets}]", files, **settings)


def variables(result):
    return [sorted(variable.name for variable in image.variables) for image in images(result)]


def functions(result):
    return sorted(machine_code(code(result)[0]))


@pytest.mark.parametrize(
    ("module", "sources"),
    [
        (BY_OPTION, '"k.cu"'),
        ('options = "--library=m,vendor -L none,lib"', '"k.cu"'),
        ('options = "-l:libvendor.a -L lib"', '"k.cu"'),
        ("", '"lib/*.a", "k.cu"'),
    ],
)
def test_a_library_gives_the_members_that_are_needed_and_no_kernel(tmp_path, vendor, module, sources):
    """sm_86 links the cubins for sm_80, and sm_90 their PTX."""
    result = link(tmp_path, {"lib/libvendor.a": vendor}, module, sources=sources, targets="80, 86, 90")
    assert [[kernel.signature for kernel in image.kernels] for image in images(result)] == [["twice(int* d)"]] * 3
    assert variables(result) == [["two"]] * 3 and "_Z6factorv" in functions(result)
    assert result.messages == ()


def test_a_familys_cubin_links_for_its_gpus_and_an_architectures_only_for_itself(tmp_path):
    options = "-dc -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_100f,code=sm_100f"
    files = {"lib/libvendor.a": archive(by=nvcc(BY + FACTOR, options))}
    assert len(images(link(tmp_path, files, targets='"90a", "100f", 103'))) == 3
    with pytest.raises(cudaaot.CompileError, match="has no code for sm_90, only sm_90a, sm_100f"):
        link(tmp_path, files, targets="90")


def test_objects_are_linked_whole_and_keep_their_kernels(tmp_path):
    files = {"by.o": nvcc(BY), "factor.o": nvcc(FACTOR), "host.o": host_object()}
    result = link(tmp_path, files, "", sources='"k.cu", "*.o"')
    assert sorted(kernels(result)) == ["reset", "twice"] and kernels(result)["twice"].is_typed
    assert result.messages == (f"{tmp_path}/host.o: warning: it has no device code",)


def test_a_module_of_nothing_but_archives_takes_all_their_members(tmp_path):
    files = {"all.a": archive(host=host_object(), factor=nvcc(FACTOR), by=nvcc(BY))}
    assert list(kernels(link(tmp_path, files, "", source=None, sources='"all.a"'))) == ["reset"]


def test_a_source_wins_over_a_library_and_may_be_called_by_it(tmp_path, vendor):
    result = link(tmp_path, {"lib/libvendor.a": vendor}, source=CALLER + "__device__ int factor() { return 3; }")
    assert variables(result) == [[]]


def test_the_first_library_that_defines_a_symbol_gives_it(tmp_path, vendor):
    first = archive(factor=nvcc(FACTOR.replace("two", "deux")))
    files = {"lib/libvendor.a": vendor, "lib/libfirst.a": first}
    assert variables(link(tmp_path, files, 'options = "-Llib -lfirst -lvendor"')) == [["deux"]]
    assert variables(link(tmp_path, files, 'options = "-Llib -lvendor -lfirst"')) == [["two"]]


@pytest.mark.parametrize("kind", ["rdc", "lto"])
def test_libraries_that_are_not_needed_change_no_byte(tmp_path, vendor, kind):
    files = {
        "lib/libvendor.a": vendor,
        "lib/libhost.a": archive(host=host_object()),
        "lib/libcut.a": vendor[:-999],
        "lib/libscript.a": "GROUP ( libm-2.36.a )",
        "lib/libempty.a": "",
        "other.cu": "__device__ int by(int value) { return value; }",
    }
    plain = link(tmp_path, files, "", sources='"*.cu"', kind=kind)
    expected = plain.package.read_bytes()
    options = 'options = "-Llib -L/no/such -lvendor -lhost -lcut -lscript -lempty -lmissing -lcudadevrt"'
    result = link(tmp_path, files, options, sources='"*.cu"', kind=kind)
    assert result.package.read_bytes() == expected and result.messages == ()


def test_a_glob_takes_prebuilt_files_only_by_their_suffix(tmp_path, vendor):
    files = {"src/k.cu": FILL, "src/k.o": nvcc(SPARE), "src/k.a": vendor, "src/k.fatbin": b"junk"}
    for pattern in ("src/*", "src/**", "src/k.*"):
        assert images(link(tmp_path, files, "", None, f'"{pattern}"'))[0].sources == ("src/k.cu",)


def test_only_a_linked_module_takes_objects_and_libraries(tmp_path, vendor):
    with pytest.raises(cudaaot.ManifestError, match=r'"by.o" must be linked; add link = "rdc"'):
        build(tmp_path, CALLER, 'sources = ["k.cu", "by.o"]', files={"by.o": nvcc(BY)})
    with pytest.raises(cudaaot.CompileError, match='set link = "rdc"'):
        build(tmp_path, CALLER, f'sources = "k.cu"\n{BY_OPTION}', files={"lib/libvendor.a": vendor})


@pytest.mark.parametrize("options", ["-dc -dlto -arch=sm_80", ONLY_LTO])
def test_lto_ir_is_inlined_under_lto_or_if_there_is_nothing_else(tmp_path, options):
    sources = {"spare": SPARE, "factor": FACTOR, "by": BY + "__device__ int for_the_host;"}
    files = {"lib/libvendor.a": archive(**{name: nvcc(source, options) for name, source in sources.items()})}
    for kind in ("lto", "rdc"):
        result = link(tmp_path, files, kind=kind, targets="80, 90")
        assert ("_Z2byi" in functions(result)) == (kind == "rdc" and options != ONLY_LTO)
        assert list(kernels(result)) == ["twice"] and result.messages == ()
        assert variables(result) == [["for_the_host", "two"]] * 2


def test_lto_ir_that_its_host_code_does_not_show_is_found(tmp_path):
    hidden = nvcc(f"#ifdef __CUDA_ARCH__\n{BY}#endif\n", ONLY_LTO)
    files = {"lib/libvendor.a": archive(by=hidden), "factor.o": nvcc(FACTOR, ONLY_LTO)}
    for kind in ("lto", "rdc"):
        assert sorted(kernels(link(tmp_path, files, sources='"k.cu", "factor.o"', kind=kind))) == ["reset", "twice"]


def test_other_code_can_call_lto_ir(tmp_path):
    files = {"k.ptx": ptx_of(CALLER, "compute_80", "-rdc=true"), "by.o": nvcc(BY, ONLY_LTO)}
    assert "_Z2byi" in functions(link(tmp_path, files | {"f.o": nvcc(FACTOR)}, "", None, '"k.ptx", "*.o"'))
    refused = pytest.raises(cudaaot.CompileError, match=r"by\.o has only LTO IR")
    with refused if TOOLKIT.release < (13, 0) else nullcontext():
        result = link(tmp_path, {"f.o": nvcc(FACTOR, ONLY_LTO)}, "", None, '"k.ptx", "*.o"')
        assert sorted(kernels(result)) == ["reset", "twice"] and "_Z2byi" in functions(result)


def test_ptx_that_is_too_new_for_the_assembler_is_left_to_the_linker():
    """As when pip has installed a later nvJitLink, whose optimiser writes it."""
    tools = find_tools(Cache(resolve_settings().cache_dir), StatMemo())
    older = tools._replace(toolkit=tools.toolkit._replace(release=(12, 0)))
    job = Job("image", ("k.cu",), Target(80), tree=None, link="lto")
    cubin, _, assembler = _final_code(job, [Input("k.cu", "ptx", ptx_of(FILL))], older)
    assert assembler == "nvjitlink" and list(machine_code(cubin)) == ["_Z4fillPi"]


def test_lto_falls_back_to_rdc_for_a_library_without_lto_ir(tmp_path, vendor):
    result = link(tmp_path, {"lib/libvendor.a": vendor}, kind="lto")
    assert result.messages == ('libvendor.a(by.o): warning: it has no LTO IR for sm_80, so this is linked as "rdc"',)
    assert "_Z2byi" in functions(result)


def test_an_object_that_launches_a_kernel_gets_the_device_runtime(tmp_path):
    parent = nvcc(FILL + "__global__ void parent(int* x) { fill<<<1, 1>>>(x); }")
    assert sorted(kernels(link(tmp_path, {"k.o": parent}, "", None, '"k.o"'))) == ["fill", "parent"]


def test_a_library_links_with_a_toolkit_that_has_no_nvcc(tmp_path):
    def member(source):
        ptx = ptx_of(source, "compute_80", "-rdc=true")
        return bundle(("sm_80", assembled(ptx, "sm_80", "-c")[0]), ("compute_80", ptx))

    files = {"lib/libvendor.a": archive(spare=holding(member(SPARE)), by=holding(member(BY)))}
    result = link(tmp_path, files | {"f.fatbin": member(FACTOR)}, sources='"k.cu", "f.fatbin"', targets="80, 90")
    assert sorted(kernels(result)) == ["reset", "twice"] and variables(result) == [["two"]] * 2


def test_a_library_counts_by_its_content_wherever_it_lies(tmp_path, vendor):
    changed = archive(factor=nvcc(FACTOR.replace("two", "deux")), by=nvcc(BY))
    settings = {"cache_dir": empty_cache(tmp_path), "depfile": tmp_path / "k.d"}

    def again(files=(), folder="project"):
        module = f'options = ["-Learly", "-L{tmp_path / folder}/late", "-lvendor", "-lhost"]'
        return link(tmp_path / folder, dict(files), module, **settings)

    with pytest.raises(cudaaot.CompileError, match=r"-lvendor is ignored, since no folder of -L has libvendor\.a"):
        again({"early/.keep": "", "late/libhost.a": archive(host=host_object())})
    assert again({"late/libvendor.a": vendor}).reasons == {"m/k.cu sm_80": "libvendor.a is a new library"}
    listed = (tmp_path / "k.d").read_text().split()
    assert {f"{tmp_path}/project/{name}" for name in ("early", "late/libvendor.a", "late/libhost.a")} <= set(listed)
    assert again().compiled == again({"late/libhost.a": archive(other=host_object())}).compiled == 0
    assert again({"late/libvendor.a": vendor}, "moved").compiled == 0

    result = again({"early/libvendor.a": changed})
    assert result.reasons == {"m/k.cu sm_80": "libvendor.a changed"} and variables(result) == [["deux"]]
    (tmp_path / "project/early/libvendor.a").unlink()
    result = again()
    assert result.compiled == 0 and variables(result) == [["two"]]


def test_an_object_counts_by_its_exact_bytes(tmp_path):
    """A source's line ends are changed, and these differ in nothing else."""
    first = archive(k=nvcc('__device__ char text[] = "line\\r";' + FILL, "-dc -arch=sm_80 --no-compress"))
    for text in (b"line\r\0", b"line\n\0"):
        assert text in code(link(tmp_path, {"k.a": first.replace(b"line\r\0", text)}, "", None, '"k.a"'))[0]


def test_the_remote_cache_serves_a_checkout_with_the_same_library(tmp_path, vendor):
    pytest.importorskip("fsspec")

    def checkout(name, library):
        settings = {"cache_dir": empty_cache(tmp_path), "remote_cache": f"file://{tmp_path}/store"}
        return link(tmp_path / name, {"lib/libvendor.a": library}, **settings).compiled

    other = archive(factor=nvcc(FACTOR), by=nvcc(BY))
    assert [checkout("first", vendor), checkout("same", vendor), checkout("other", other)] == [1, 0, 1]


def test_an_undefined_symbol_comes_with_what_was_passed_over(tmp_path, vendor, monkeypatch):
    monkeypatch.setattr(libraries, "MAX_FILE_BYTES", len(vendor) - 1)
    whole = nvcc(FACTOR, "-c -arch=sm_80")
    files = {
        "lib/libnew.a": archive(by=nvcc(BY), factor=whole),
        "lib/libwhole.a": archive(factor=whole),
        "lib/libhost.a": archive(host=host_object()),
        "lib/libthin.a": archive("rcT", host=host_object()),
        "lib/libcut.a": vendor[:-999],
        "lib/libbig.a": vendor,
    }
    with pytest.raises(cudaaot.CompileError) as failed:
        link(tmp_path, files, 'options = "-Llib -lnew -lwhole -lhost -lthin -lcut -lbig"', targets="75")
    for words in (
        "Undefined reference to '_Z2byi'",
        "libnew.a(by.o) has no code for sm_75, only sm_80, compute_80",
        "libnew.a(factor.o) was compiled without -dc",
        f"-lwhole is ignored, since {tmp_path}/lib/libwhole.a was compiled without -dc",
        "libhost.a has no device code",
        "libthin.a cannot be read: it is a thin archive",
        "libcut.a cannot be read: a member of the archive is cut short",
        "libbig.a is larger than the limit",
    ):
        assert words in str(failed.value)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("x.o", lambda: b"\0\0\xfe\xff junk", "x.o: error: it is neither an ELF object file nor a static library"),
        ("x.a", lambda: b"", "x.a: error: it is neither"),
        ("x.o", lambda: nvcc(BY)[:500], "x.o: error: its section table is cut short"),
        ("x.a", lambda: archive("rc", by=b"\x7fELF\1" + bytes(99)), "its member by.o: it is not a 64-bit"),
        ("x.o", lambda: nvcc(FACTOR, "-c -arch=sm_80"), "x.o: error: it was compiled without -dc"),
        ("x.fatbin", lambda: nvcc(FACTOR, "-fatbin -arch=sm_80"), "x.fatbin: error: it is not relocatable"),
        ("x.o", lambda: nvcc(BY, "-dc -arch=sm_90"), "it has no code for sm_80, only sm_90, compute_90; compile it"),
        ("x.o", lambda: nvcc(FACTOR), "x.o: error: it defines factor(), and so does k.cu"),
    ],
)
def test_a_file_that_cannot_be_linked_is_named_with_the_cause(tmp_path, name, content, words):
    source = FILL + "__device__ int factor() { return 3; }"
    with pytest.raises(cudaaot.CompileError, match=re.escape(words)):
        link(tmp_path, {name: content()}, "", source, f'"k.cu", "{name}"')


@pytest.mark.parametrize("options", ["-dc -arch=sm_80", "-dc -arch=sm_80 --no-compress", ONLY_LTO])
def test_damage_to_an_objects_code_links_or_fails_its_job(tmp_path, options):
    whole, rng = nvcc(FACTOR, options), random.Random(0)
    start = whole.index(fatbin.MAGIC)
    size = int.from_bytes(whole[start + 8 : start + 16], "little")
    files = {}
    for number in range(12):
        damaged = bytearray(whole)
        for _ in range(4):
            damaged[start + rng.randrange(size if number % 2 else 80)] = rng.randrange(256)
        files[f"{number}.o"] = bytes(damaged)
    modules = "".join(f'[modules.m{name[:-2]}]\nsources = "{name}"\n' for name in files)
    text = f'[package]\nname = "demo"\n[build]\ntargets = 80\nlink = "rdc"\n{modules}'
    with pytest.raises(cudaaot.CompileError) as failed:
        cudaaot.build(write_project(tmp_path, {"cudaaot.toml": text, **files}))
    assert "Traceback" not in str(failed.value) and re.search(r"\d\.o: error: ", str(failed.value))
