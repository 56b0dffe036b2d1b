"""Named matrix values, and finding a variant by a dtype."""

import json
from unittest.mock import Mock

import pytest
from building import FILL, build, constants, images, needs_nvcc
from projects import manifest, write_project

from cudaaot.builder.manifest.read import read_manifest
from cudaaot.builder.plan import planned, signature_job
from cudaaot.builder.settings import resolve_settings
from cudaaot.builder.worker import asking
from cudaaot.builder.worker.stage import Stage
from cudaaot.errors import KernelLookupError, ManifestError
from cudaaot.package.lookup import all_kernels, find_kernel, find_kernels, find_variable
from cudaaot.package.reader import PackageFile

pytestmark = pytest.mark.slow

COMPILERS = ["nvrtc", pytest.param("nvcc", marks=needs_nvcc)]
COPY = "#include <stdint.h>\ntemplate <class T> __global__ void copy(T* x) { x[0] = x[1]; }\n"
NAMED = 'matrix = { T = { float16 = "uint16_t", bfloat16 = "uint16_t", single = "float" } }'


def by_dtype(file, name, dtype, find=find_kernel):
    return find(file, name, {"T": f"library.{dtype}"}, {"T": dtype})


def test_names_stand_for_texts_in_kernels(tmp_path):
    module = f'sources = ["k.cu"]\nkernels = {{ copy = "copy<{{T}}>", "copy_{{T}}" = "copy<{{T}}>" }}\n{NAMED}'
    file = PackageFile(build(tmp_path, COPY, module).package)
    assert len(file.images()[0].kernels) == 2
    assert sorted(dict(m.variant)["T"] for m in find_kernels(file, "copy")) == ["bfloat16", "float16", "single"]
    assert find_kernel(file, "copy_bfloat16").holders[0][1].name == "copy<unsigned short>"
    found = {dtype: by_dtype(file, "copy", dtype).variant for dtype in ("float16", "bfloat16", "float32")}
    assert found == {"float16": (("T", "float16"),), "bfloat16": (("T", "bfloat16"),), "float32": (("T", "single"),)}
    for match in all_kernels(file):
        assert find_kernel(file, match.spelling, dict(match.variant)).variant == match.variant
    with pytest.raises(KernelLookupError, match="has no kernel"):
        find_kernel(file, "copy", {"T": "uint16_t"})
    with pytest.raises(KernelLookupError, match="matches 2 kernels"):
        find_kernel(file, "copy<unsigned short>")


def test_a_shared_text_in_defines_compiles_once(tmp_path):
    source = f"#include <stdint.h>\n{FILL}__device__ int size = sizeof(ELEMENT);"
    module = f'sources = ["k.cu"]\ndefines = {{ ELEMENT = "{{T}}" }}\nconstants = {{ ITEM = "sizeof({{T}})" }}\n{NAMED}'
    result = build(tmp_path, source, module, cache_dir=tmp_path / "cache")
    file = PackageFile(result.package)
    assert (len(images(result)), len({image.sha256 for image in images(result)})) == (3, 2)
    for dtype, size in (("bfloat16", 2), ("float32", 4)):
        match = by_dtype(file, "fill", dtype)
        ((image, _),) = by_dtype(file, "size", dtype, find_variable)
        assert match.alias_in(*match.holders[0]).constants == (("ITEM", size),)
        assert constants(file.read(image))["size"][0] == size


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ("{ T = {} }", "matrix.T must be a name with a list"),
        ('{ T = { a = ["int"] } }', r"matrix.T.a must be a string"),
        ('{ T = { "a b" = "int" } }', "cannot name a value"),
        ('[{ T = { a = "int" } }, { T = { a = "float" } }]', 'two values named "a"'),
        ('[{ T = "int" }, { T = { int = "float" } }]', 'two values named "int"'),
    ],
)
def test_mistakes_in_named_values(tmp_path, matrix, message):
    with pytest.raises(ManifestError, match=message):
        build(tmp_path, COPY, f'sources = ["k.cu"]\nkernels = ["copy<{{T}}>"]\nmatrix = {matrix}')


TYPES = """
    #include <cuda_bf16.h>
    #include <cuda_fp8.h>
    #include <cstdint>
    namespace c10 { struct Half { unsigned short x; }; }
    namespace at { using c10::Half; }
    namespace cutlass { struct half_t { unsigned short storage; }; }
    namespace own { struct Half { short x; }; enum Local { inner }; __device__ void helper(); }
    typedef double real;
    #define SMALL signed char
    #define ALIAS(name, type) typedef type name
    ALIAS(made, short);
    template <int N> struct Traits { using type = unsigned long long; };
    namespace { using byte_t = unsigned char; }
    enum Mode { fast };
    enum class Scoped : int { slow };
    #define ONE 1
    #define FRAGMENT x + 1
    #define CALL(x) x
    template <class T> struct Box {};
    template <class T> constexpr int variable = 1;
    __device__ float relu(float x) { return x; }
    __global__ void k(void* x) {}
"""
DTYPES = {
    **dict.fromkeys(("half", "__half", "at::Half", "cutlass::half_t", "::half"), "float16"),
    **dict.fromkeys(("long", "std::int64_t", "int long long"), "int64"),
    **dict.fromkeys(("size_t", "Traits<4>::type"), "uint64"),
    "nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "unsigned": "uint32",
    "real": "float64",
    "SMALL": "int8",
    "made": "int16",
    "byte_t": "uint8",
    "bool": "bool",
    "char": "char",
    "const float": "float32",
}
NO_DTYPES = [
    *("own::Half", "float4", "half2", "float*", "void", "Mode", "Box<float>", "Box", "fast", "Scoped::slow", "inner"),
    *("ONE", "FRAGMENT", "CALL", "relu", "max", "helper", "own", "variable", "f32", "nowhere::half", "Fast", "type"),
    *("Half", "complex", "const", "__restrict__", "true", "4", "1.5f", "+", "x<", "x * 2", "a b", "", "if (x) {"),
]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_one_compile_says_which_values_are_types(tmp_path, monkeypatch, compiler):
    defaults = f"targets = 90\ncompiler = '{compiler}'\nmatrix = {{ T = {json.dumps([*DTYPES, *NO_DTYPES])} }}"
    project = read_manifest(write_project(tmp_path, {"cudaaot.toml": manifest(build=defaults), "k.cu": TYPES}))
    compiles = Mock(wraps=asking.compile_source)
    monkeypatch.setattr(asking, "compile_source", compiles)
    monkeypatch.chdir(tmp_path)
    with planned(project, resolve_settings()) as plan:
        job, stage = signature_job(*plan.tasks[0]), Stage(tmp_path / "scratch", plan.tools)
        stage.enter(job, {digest: plan.scanner.content(digest) for _, digest in job.tree.files})
        assert asking.compile_asking(job, "k.cu", stage, False)[1].dtypes == DTYPES
    assert compiles.call_count == 1


def test_a_type_that_only_the_kernels_namespace_knows(tmp_path):
    source = "namespace ops { using real = float; using other = int; __global__ void k(const ELEMENT* x) {} }"
    module = 'sources = ["k.cu"]\ndefines = { ELEMENT = "{T}" }\nmatrix = { T = ["real", "other", "double"] }'
    result = build(tmp_path, source, module)
    assert not result.messages
    assert by_dtype(PackageFile(result.package), "k", "float32").variant == (("T", "real"),)


def test_a_type_that_differs_by_target_finds_nothing(tmp_path):
    source = f"#if __CUDA_ARCH__ < 900\nusing real = float;\n#else\nusing real = double;\n#endif\n{COPY}"
    module = 'sources = ["k.cu"]\nkernels = ["copy<{T}>"]\nmatrix = { T = ["real", "int"] }'
    file = PackageFile(build(tmp_path, source, module, 'targets = ["sm_80", "sm_90"]').package)
    assert by_dtype(file, "copy", "int32").name == "copy<int>"
    with pytest.raises(KernelLookupError, match='no kernel "copy" with T=float32; it has'):
        by_dtype(file, "copy", "float32")


@pytest.mark.parametrize("compiler", ["auto", *COMPILERS])
def test_a_value_that_only_looks_like_a_type_breaks_nothing(tmp_path, compiler):
    source = f"#if 0\nusing real = float;\n#endif\nusing wide = double;\n{FILL}"
    result = build(tmp_path, source, defaults='targets = 90\nmatrix = { T = ["real", "wide"] }', compiler=compiler)
    (image,) = images(result)
    assert (result.messages, image.kernels[0].is_typed, image.dtypes) == ((), True, (("T", "wide", "float64"),))
