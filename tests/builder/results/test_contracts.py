"""From a manifest's contracts to what each kernel of the package carries. Most tests share one compile."""

import pytest
from building import TOOLKIT, build, images
from projects import run_cli

import cudaaot
from cudaaot.builder.manifest.expressions import parse
from cudaaot.contract import ArrayRule, Contract
from cudaaot.package.reader import PackageFile

SOURCE = """
#include <cuda.h>
#include <cuda_fp16.h>
template <class Box, int Swizzle = 0> union TensorMapOf { CUtensorMap map; Box* box; };
struct Base { int twice; };
struct Inner { float* length; short n; };
struct Params : Base {
    void* x_ptr; Inner inner; int batch, twice; unsigned bits : 3; union { int a; float b; } either;
};
enum class Mode { a, b };
template <class T, int VEC>
__global__ void rmsnorm(const T* x, T* w, const T* bias, T* out, int d, int x_stride, float eps) {}
__global__ void conv(Params p, Mode mode, bool causal, int2 size, dim3 block) {}
__global__ void maps(const __grid_constant__ CUtensorMap a, const __grid_constant__ TensorMapOf<float[8][16]> b) {}
__global__ void __launch_bounds__(128)
raw(void* v, char* c, unsigned short* u, float* f, float4* f4, void (*fn)(), int* in, int sms) {}
namespace ops { __global__ void clash(float* x, int VEC, int ITEM) {} }
"""
MODULE = """
sources = ["k.cu"]
kernels = { rmsnorm = "rmsnorm<{T}, {VEC}>" }
matrix = { T = ["float", "__half"], VEC = [1, 4] }
constants = { ITEM = "sizeof({T})", SMEM = "64" }
"""


def with_tables(module, tables):
    return module + "".join(f"\n[modules.m.contracts.{key}]\n{text}" for key, text in tables.items())


def contracts(result):
    """By the alias's name and its matrix values."""
    aliases = [alias for image in images(result) for info in image.kernels for alias in info.aliases]
    return {(alias.name, *dict(alias.variant).values()): alias.contract for alias in aliases if alias.contract}


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contracts")
    return lambda tables: contracts(build(folder, SOURCE, with_tables(MODULE, tables)))


def test_each_variant_gets_its_own_values(resolve):
    found = resolve(
        {
            "rmsnorm": """
            grid = "rows"
            block = "min(1024, round_up(d // VEC, 32))"
            shared-bytes = "SMEM + 4 * d"
            requires = ["d % VEC == 0", "bias is None or d > 1"]
            params.out = { shape = ["*rows", "d"] }
            params.bias = { length = "d", optional = true }
            params.w = { length = "d", written = false, dtype = "{T}" }
            params.x = { shape = ["rows", "d"], strides = ["x_stride", 1], align = "VEC * ITEM" }
            """
        }
    )
    assert found == {
        ("rmsnorm", name, str(vec)): Contract(
            arrays=(
                ArrayRule("x", shape=("rows", "d"), strides=("x_stride", 1), align=parse("VEC * ITEM")),
                ArrayRule("w", length="d", written=False, dtype=dtype),
                ArrayRule("bias", length="d", optional=True),
                ArrayRule("out", shape=("rows", "d"), starred=0),
            ),
            requires=(parse("d % VEC == 0"), parse("bias is None or d > 1")),
            values=(("ITEM", item), ("SMEM", 64), ("VEC", vec)),
            grid=("rows",),
            block=(parse("min(1024, round_up(d // VEC, 32))"),),
            shared_bytes=parse("SMEM + 4 * d"),
        )
        for name, dtype, item in (("float", "float32", 4), ("__half", "float16", 2))
        for vec in (1, 4)
    }


def test_later_tables_win_key_by_key_and_requires_add_up(resolve):
    found = resolve(
        {
            '"rms*"': 'grid = 1\nblock = 32\nrequires = "d > 0"\nparams.x = { shape = ["*_n", "d"], align = 4 }',
            '"rmsnorm<float, 4>"': 'block = 64\nrequires = "d < 9"\nparams.x = { shape = ["d"] }\ncooperative = false',
        }
    )
    assert found["rmsnorm", "float", "1"] == Contract(
        (ArrayRule("x", shape=("_n", "d"), starred=0, align=4),), (parse("d > 0"),), grid=(1,), block=(32,)
    )
    assert found["rmsnorm", "float", "4"] == Contract(
        (ArrayRule("x", shape=("d",), align=4),),
        (parse("d > 0"), parse("d < 9")),
        grid=(1,),
        block=(64,),
        cooperative=0,
    )


@pytest.mark.parametrize("quote", ['"', ""])
def test_fields_are_named_by_their_paths(resolve, quote):
    text = f"""
    grid = ["p.batch", "mode + causal", "size.y"]
    params.{quote}p.inner.length{quote} = {{ length = "p.inner.n" }}
    params.{quote}p.x_ptr{quote} = {{ shape = ["p.batch"] }}
    """
    assert set(resolve({"conv": text}).values()) == {
        Contract(
            (ArrayRule("p.x_ptr", shape=("p.batch",)), ArrayRule("p.inner.length", length="p.inner.n")),
            grid=("p.batch", parse("mode + causal"), "size.y"),
        )
    }


def test_what_each_kind_of_parameter_takes(resolve):
    found = resolve(
        {
            "maps": 'params.a = { box = [8, 8], swizzle = 32, dtype = "int8" }\nparams.b = { shape = ["_m", 16] }',
            "raw": """
            requires = "in is None"
            params.in = { optional = true, shape = [] }
            params.v.dtype = "float64"
            params.c.dtype = "float32"
            params.u.dtype = "bfloat16"
            params.f = {}
            params.f4.dtype = "float32"
            """,
        }
    )
    assert found["maps",].arrays == (
        ArrayRule("a", box=(8, 8), swizzle=32, dtype="int8"),
        ArrayRule("b", shape=("_m", 16)),
    )
    assert [rule.dtype for rule in found["raw",].arrays] == ["float64", "float32", "bfloat16", None, "float32", None]
    assert found["raw",].arrays[-1] == ArrayRule("in", optional=True, shape=())


# The pattern, the table's lines, and the message after the table's title.
MISTAKES = """
    rmsnrom | grid = 1 | matches no kernel; did you mean "rmsnorm"?
    rmsnorm | shared_bytes = 1 | has an unknown key "shared_bytes"; did you mean "shared-bytes"?
    rmsnorm | params.x.lenght = 1 | params.x has an unknown key "lenght"; did you mean "length"?
    rmsnorm | block = "d / 4" | block, in "d / 4": write "//"
    rmsnorm | params.otu = {} | params.otu: there is no parameter "otu"; did you mean "out"?
    rmsnorm | params.d = {} | params.d: "d" is int, which takes no array; put a condition on it in requires
    rmsnorm | grid = "xstride" | grid: "xstride" is no parameter, and no required array has it alone as an axis
    rmsnorm | grid = "xstride" | did you mean "x_stride"?
    rmsnorm | grid = "SMEN" | did you mean "SMEM"?
    rmsnorm | grid = "vec" | did you mean "VEC"?
    rmsnorm | grid = "blok.x" | did you mean "block.x"?
    rmsnorm | grid = "n" ; params.x.length = "n" | params.x.length: "n" is no parameter
    rmsnorm | grid = "n" ; params.x.shape = ["2 * n"] | params.x.shape: "n" is no parameter
    rmsnorm | grid = "n" ; params.x = { shape = ["n"], optional = true } | no required array
    rmsnorm | params.x.shape = ["n", "d"] | params.x.shape: the size "n" is used only once (write "_n" if any will do)
    rmsnorm | params.x.strides = ["x_strid"] | params.x.strides: the size "x_strid" is used only once
    rmsnorm | grid = "rows" ; params.x.shape = ["rows"] ; params.out.shape = ["row"] | did you mean "rows"?
    rmsnorm | requires = "eps > 0" | requires: "eps" is float, and an expression takes integers
    rmsnorm | params.x.shape = ["eps"] | params.x.shape: "eps" is float
    rmsnorm | grid = "w" | give it a shape
    rmsnorm | grid = "T" | which is no integer of 64 bits; get one from the compiler
    rmsnorm | requires = "bias is None" ; params.bias = {} | requires: "bias" is never None, unless
    rmsnorm | requires = "bais is None" ; params.bias.optional = true | did you mean "bias"?
    rmsnorm | params.x = { shape = ["*_n"], strides = [1] } | params.x.strides: they cannot go with
    rmsnorm | params.x.shape = ["*_n", "*_m"] | params.x.shape has 2 items with a "*"
    rmsnorm | params.x.shape = ["*", "d"] | needs a name for the product
    rmsnorm | params.x.strides = ["*d"] | only an item of a shape
    rmsnorm | params.x = { shape = ["d"], strides = [1, 1] } | params.x.strides: it has 2 axes, but the shape has 1
    rmsnorm | params.x.shape = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1] | 17 axes, and the limit is 16
    rmsnorm | params.x.box = [8] | and only a CUtensorMap has one
    rmsnorm | params.x.align = 24 | params.x.align: it must be a power of two, but is 24
    rmsnorm | params.x.length = -1 | params.x.length: it must be at least 0
    rmsnorm | params.x.dtype = "{t}" | params.x.dtype: this kernel has no matrix value "t"; did you mean "T"?
    rmsnorm | params.x.dtype = "{VEC}" | which is no array's dtype
    rmsnorm | grid = [1, 1, 1, 1] | grid: it takes one to three items, but has 4
    rmsnorm | grid = [] | grid: it takes one to three items, but has 0
    rmsnorm | block = 0 | block: it must be at least 1
    rmsnorm | block = [32, 64] | block: it has 2,048 threads, and CUDA allows 1,024
    raw | block = 256 | block: it has 256 threads, and its __launch_bounds__ allows 128
    rmsnorm | grid = 3 ; cluster = 2 | grid: (3, 1, 1) is no whole number of clusters of (2, 1, 1)
    rmsnorm | grid = "block.x" ; block = "grid.x" | it depends on itself
    rmsnorm | shared-bytes = "resident" | shared-bytes: it depends on itself
    rmsnorm | grid = "resident" ; cluster = "grid.y" | resident needs cluster
    conv | params.p = {} | params.p: "p" is Params, which takes no array; name a field of it
    conv | params."p.xptr" = {} | params."p.xptr": there is no field "p.xptr"; did you mean "p.x_ptr"?
    conv | params."p.x_ptr" = {} ; params.p.x_ptr = {} | params has "p.x_ptr" twice
    conv | grid = "batch" | did you mean "p.batch"?
    conv | grid = "p.twice" | grid: "p.twice" could mean 2 fields
    conv | grid = "p.bits" | is a bit-field
    conv | grid = "p.either.a" | only the fields of a struct or a vector
    conv | grid = "block.x" | grid: "block.x" could mean a parameter or the launch's own
    maps | params.a.shape = [8] | params.a: the launch makes this CUtensorMap, and needs its box
    maps | params.a = { box = [8, 8], shape = [8] } | params.a.shape: it has 1 axis, but the box has 2
    maps | params.a.box = [1, 1, 1, 1, 1, 8] | a tensor map has 1 to 5
    maps | params.a.box = [512] | params.a.box: it must be from 1 to 256
    maps | params.a = { box = [8], swizzle = 16 } | params.a.swizzle: it must be one of 0, 32, 64, 128
    maps | params.b.swizzle = 32 | which declares its own
    maps | params.b.shape = [8] | params.b.shape: it has 1 axis, but
    maps | params.b.dtype = "int32" | which does not hold int32
    raw | params.v.dtype = "flaot16" | params.v.dtype: there is no dtype "flaot16"; did you mean "float16"?
    raw | params.u.dtype = "float32" | a pointer to a storage type of 4 bytes
    raw | params.f.dtype = "int32" | "f" is float*, which does not hold int32
    raw | params.fn = {} | which takes no array
    raw | grid = "sms" | grid: "sms" could mean a parameter or the launch's own
    clash | grid = "VEC" | grid: "VEC" could mean a parameter or a matrix value
    clash | grid = "ITEM" | grid: "ITEM" could mean a parameter or a constant
"""


@pytest.mark.parametrize("row", MISTAKES.strip().split("\n"), ids=str.strip)
def test_a_mistake_fails_the_build_and_names_its_key(resolve, row):
    pattern, lines, message = (part.strip() for part in row.split(" | "))
    with pytest.raises(cudaaot.ManifestError) as caught:
        resolve({pattern: lines.replace(" ; ", "\n")})
    assert f"cudaaot.toml: [modules.m.contracts.{pattern}] " in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize("wrong", ['grid = "q"', 'requires = ["d", "q"]', 'params.x.length = "q"', "params.q = {}"])
def test_a_mistake_names_the_table_that_has_it(resolve, wrong):
    right = 'requires = "d"\nparams.x.align = 4'
    with pytest.raises(cudaaot.ManifestError, match=r'contracts\."rms\*"\] .*\n  for rmsnorm<.*\(T=.*\), sm_90'):
        resolve({"rmsnorm": right, '"rms*"': wrong, '"*norm"': right})


def test_a_matrix_key_that_only_a_contract_uses_gives_variants_of_one_kernel(tmp_path):
    module = 'sources = ["k.cu"]\nmatrix = { BLOCK = [64, 128], T = { float16 = "short" }, ON = [true] }'
    tables = {"k": 'block = "BLOCK"\ndependent = "ON"\nparams.x.dtype = "{T}"'}
    result = build(tmp_path, "__global__ void k(void* x) {}", with_tables(module, tables))
    assert result.compiled + result.cached == 1
    assert contracts(result) == {
        ("k", str(block), "true", "float16"): Contract(
            (ArrayRule("x", dtype="float16"),), values=(("BLOCK", block), ("ON", 1)), block=("BLOCK",), dependent="ON"
        )
        for block in (64, 128)
    }


def test_two_names_of_one_kernel_have_their_own_contracts(tmp_path):
    module = 'sources = ["k.cu"]\nkernels = { small = "k", large = "k" }'
    tables = {"k": "grid = 1", "small": "block = 32", "large": "block = 512"}
    assert contracts(build(tmp_path, "__global__ void k(void* x) {}", with_tables(module, tables))) == {
        ("small",): Contract(grid=(1,), block=(32,)),
        ("large",): Contract(grid=(1,), block=(512,)),
    }


def test_a_ptx_kernels_integers_of_eight_bytes_take_arrays(tmp_path):
    ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 x, .param .u32 n) { ret; }"

    def built(text):
        return build(tmp_path, module=with_tables('sources = ["k.ptx"]', {"k": text}), files={"k.ptx": ptx})

    assert contracts(built('params.x = { length = "n", dtype = "float32" }')) == {
        ("k",): Contract((ArrayRule("x", length="n", dtype="float32"),))
    }
    with pytest.raises(cudaaot.ManifestError, match='"x" is listed as an array'):
        built('params.x.length = "x"')


@pytest.mark.slow
def test_a_contract_for_a_target_that_is_left_out_is_only_a_warning(tmp_path):
    plain = "__global__ void k(int n) {}\n"
    source = plain + "#if __CUDA_ARCH__ >= 900\n__global__ void hopper(int n) {}\n#endif\n"
    module, defaults = with_tables('sources = ["k.cu"]', {"hopper": 'grid = "n"'}), 'targets = ["sm_80", "sm_90"]'
    assert list(contracts(build(tmp_path, source, module, defaults))) == [("hopper",)]
    (warning,) = build(tmp_path, source, module, defaults, targets="sm_80").messages
    assert warning.startswith("warning: [modules.m.contracts.hopper] matches no kernel of these targets")
    for text, declared in ((source, 'targets = ["sm_80"]'), (plain, defaults)):
        with pytest.raises(cudaaot.ManifestError, match="matches no kernel"):
            build(tmp_path, text, module, declared, targets="sm_80")


SHARING = """
[build.contracts."*"]
block = 64
requires = ["n > 0"]
params.x.length = "n"
[build.contracts.second]
shared-bytes = 16
[modules.other]
sources = ["other.cu"]
targets = ["sm_80"]
contracts.second = { block = 32, requires = ["n < 9"], params.x.align = 16 }
"""


def build_sharing(folder, tables, **settings):
    first, second = (f"__global__ void {name}(float* x, int n) {{}}" for name in ("first", "second"))
    return build(folder, first, f'sources = ["k.cu"]\n{tables}', files={"other.cu": second}, **settings)


@pytest.mark.slow
def test_the_tables_of_build_come_before_each_modules_own(tmp_path):
    requires = (parse("n > 0"), parse("n < 9"))
    assert contracts(build_sharing(tmp_path, SHARING)) == {
        ("first",): Contract((ArrayRule("x", length="n"),), requires[:1], block=(64,)),
        ("second",): Contract((ArrayRule("x", length="n", align=16),), requires, block=(32,), shared_bytes=16),
    }


@pytest.mark.slow
def test_a_table_of_build_must_match_a_kernel_of_some_module(tmp_path):
    with pytest.raises(cudaaot.ManifestError, match=r'\[build.contracts.secnd\] matches no kernel; .* mean "second"'):
        build_sharing(tmp_path, SHARING.replace("build.contracts.second", "build.contracts.secnd"))
    with pytest.raises(cudaaot.ManifestError, match=r'\[build.contracts."\*"\] params.y: there is no parameter'):
        build_sharing(tmp_path, SHARING.replace("params.x.length", "params.y.length"))
    messages = build_sharing(tmp_path, SHARING, targets="sm_90").messages
    assert any(each.startswith("warning: [build.contracts.second] matches no kernel of these") for each in messages)


@pytest.mark.slow
def test_editing_a_contract_compiles_nothing(tmp_path):
    def built(tables):
        return build(tmp_path, SOURCE, with_tables(MODULE, tables), cache_dir=tmp_path / "cache")

    def format_of(result):
        with PackageFile(result.package) as package:
            return package.format

    first = built({})
    without = first.package.read_bytes()
    assert (first.compiled, format_of(first)) == (1, 1)
    for block in ("32", "ITEM * VEC"):
        result = built({"raw": f'block = "{block}"\nparams.v.dtype = "{{T}}"'})
        assert (result.compiled, result.reasons, format_of(result)) == (0, {}, 2)
        assert {contract.block for contract in contracts(result).values()} == {(parse(block),)}

    manifest = tmp_path / "cudaaot.toml"
    manifest.write_text(manifest.read_text().replace("ITEM * VEC", "64"))
    explained = run_cli("build", manifest, "--explain", "--cache-dir", tmp_path / "cache")
    assert "(0 compiled" in explained.stdout + explained.stderr
    assert {contract.block for contract in contracts(result).values()} == {(64,)}

    inode = result.package.stat().st_ino
    cudaaot.build(manifest, cache_dir=tmp_path / "cache")
    assert result.package.stat().st_ino == inode, "a package that is up to date is not written again"
    assert built({}).package.read_bytes() == without


@pytest.mark.slow
def test_an_mdspans_rank_is_the_shapes(tmp_path):
    source = "#include <cuda/std/mdspan>\n__global__ void k(cuda::std::mdspan<float, cuda::std::dextents<int, 2>> m) {}"

    def built(shape):
        return build(tmp_path, source, with_tables('sources = ["k.cu"]', {"k": f"params.m.shape = {shape}"}))

    assert contracts(built('["*_n"]')) == {("k",): Contract((ArrayRule("m", shape=("_n",), starred=0),))}
    with pytest.raises(cudaaot.ManifestError, match=r"params\.m\.shape: it has 3 axes, but .*mdspan.* has 2"):
        built("[1, 2, 3]")


@pytest.mark.skipif(TOOLKIT.release < (13, 0), reason="needs CUDA 13")
def test_a_grid_must_be_whole_clusters_unless_it_counts_them(tmp_path):
    module = with_tables('sources = "k.cu"', {"k": "grid = 3"})
    result = build(tmp_path, "__global__ void __block_size__((32, 1, 1), (2, 1, 1)) k() {}", module)
    assert contracts(result) == {("k",): Contract(grid=(3,))}
    with pytest.raises(cudaaot.ManifestError, match="no whole number of clusters"):
        build(tmp_path, "__global__ void __cluster_dims__(2) k() {}", module)
