"""Each image gets the types that its own compile had."""

import pytest
from building import build, images, needs_nvcc
from projects import write_project

COMPILERS = ["nvrtc", pytest.param("nvcc", marks=[needs_nvcc, pytest.mark.slow])]
CHOICE = "#if {}\ntypedef float A;\n#else\ntypedef int A;\n#endif\n"
IN_A_FIELD = "struct P { A a; };\n__global__ void k(P p) {}"
BOTH = "targets = [80, 90]"


def first_dtypes(result):
    """For each image, the dtype of its first parameter, or of that one's field or pointee."""
    types = [image.kernels[0].params[0].type for image in images(result)]
    return [(type_.fields[0].type if type_.fields else type_.element or type_).dtype for type_ in types]


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (CHOICE.format("HOPPER") + IN_A_FIELD, 'defines = { HOPPER = "(__CUDA_ARCH__ >= 900)" }'),
        ("#define CAT(a, b) a##b\n" + CHOICE.format("CAT(__CUDA_, ARCH__) >= 900") + IN_A_FIELD, ""),
        (CHOICE.format("__CUDA_\\\nARCH__ >= 900") + IN_A_FIELD, ""),
        (
            "#include <nv/target>\n" + CHOICE.format("_NV_TARGET_VAL >= 900") + IN_A_FIELD,
            "",
        ),
        ("#include <choice.h>\n" + IN_A_FIELD, 'include = { package = "library" }'),
        ('#include <choice.h>\nextern "C" __global__ void k(A* a) {}', 'include = { package = "library" }'),
        (
            "#include <choice.h>\ntemplate <class> struct Of { using type = A; };\n"
            "template <class T> __global__ void k(typename Of<T>::type* a) {}",
            'include = { package = "library" }\nkernels = "k<int>"',
        ),
    ],
    ids=["define", "pasted", "continued", "toolkit", "package", "extern-c", "dependent"],
)
def test_each_target_has_its_own_types(tmp_path, monkeypatch, source, keys):
    write_project(tmp_path / "site", {"library/choice.h": CHOICE.format("__CUDA_ARCH__ >= 900")})
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert first_dtypes(build(tmp_path / "project", source, f'sources = "k.cu"\n{keys}', BOTH)) == ["int32", "float32"]


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ('struct P { int a; };\nextern "C" __global__ void k(P shared_1) {}', 1),
        ("#include <cuda_fp16.h>\n__global__ void k(const __half* shared_2, float4 v) {}", 1),
        ('#include <cuda_fp16.h>\nextern "C" __global__ void k(__half* shared_3) {}', 1),
        ('#include <mma.h>\nextern "C" __global__ void k(__half* shared_4) {}', 2),
    ],
)
def test_targets_share_signatures_where_they_must_be_the_same(tmp_path, source, passes):
    assert (
        sum(job.endswith("signatures") for job in build(tmp_path, source, defaults=BOTH, cache=False).reasons) == passes
    )


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(("options", "dtype"), [("[]", "int32"), ('"-G"', "float32")])
def test_the_debug_macro_is_as_the_image_has_it(tmp_path, compiler, options, dtype):
    source = CHOICE.format("defined(__CUDACC_DEBUG__)") + IN_A_FIELD
    assert first_dtypes(build(tmp_path, source, f'sources = "k.cu"\noptions = {options}', compiler=compiler)) == [dtype]


def test_a_source_in_a_linked_folder_has_its_types(tmp_path):
    write_project(tmp_path, {"real/k.cu": "typedef float A;\n" + IN_A_FIELD.replace("{}", "{ p.a = 1; }")})
    (tmp_path / "link").symlink_to("real")
    assert first_dtypes(build(tmp_path, None, 'sources = "link/k.cu"')) == ["float32"]


def test_a_macro_from_a_header_in_a_kernels_body_counts(tmp_path):
    source = '__global__ void z() {\n#include "body.h"\n}\n' + CHOICE.format("defined(WIDE)") + IN_A_FIELD
    (image,) = images(build(tmp_path, source, files={"body.h": "#define WIDE"}))
    assert [kernel.params[0].type.fields[0].type.dtype for kernel in image.kernels if kernel.params] == ["float32"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_linked_sources_keep_the_types_of_their_static_variables(tmp_path, compiler):
    files = {
        f"{name}.cu": f"static __device__ {type_} state;\n__global__ void {name}() {{ state += 1; }}"
        for name, type_ in [("first", "int"), ("second", "float")]
    }
    (image,) = images(build(tmp_path, None, 'sources = "*.cu"\nlink = "rdc"', files=files, compiler=compiler))
    assert {"first" in v.symbol: v.type.dtype for v in image.variables} == {True: "int32", False: "float32"}
