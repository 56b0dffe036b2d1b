"""The JSON Schema says of a manifest what the parser says."""

import json
from importlib import resources

import pytest
from projects import ROOT, manifest, write_project

from cudaaot.builder.manifest.contracts import CONTRACT_KEYS, RULE_KEYS
from cudaaot.builder.manifest.document import tomllib
from cudaaot.builder.manifest.read import BUDGET_KEYS, BUILD_KEYS, MODULE_KEYS, read_manifest
from cudaaot.errors import ManifestError

jsonschema = pytest.importorskip("jsonschema")

SCHEMA = json.loads((resources.files("cudaaot") / "manifest.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)

# Lines for a module that has sources, and whose [build] has targets.
RIGHT = """
    targets = ["sm_80", "sm_90a", "sm_100f", "compute_80", "SM_86", "sm89", "9.0a", "120", 90, 8.6, 9.0]
    targets = "sm_80; sm_90"
    ptx = "compute_80"
    ptx = ["compute_80", 90]
    ptx = false
    include = ["."]
    include = "."
    include = [{ package = "cudaaot", path = "toolchain/include" }, { package = "cudaaot.toolchain" }]
    defines = { A = 1, B = 1.5, C = "text", D = false, "E(x, y)" = "x + y" }
    options = ["--use_fast_math", "-std=c++20"]
    options = "-O3 -lineinfo"
    exclude = ["other/*.cu"]
    kernels = ["k<1>", "ops::k<float, 2>"]
    kernels = "k<1>"
    kernels = { fast = "k<1>" }
    kernels = { "k_{N}" = "k<{N}>" } | matrix = { N = [1, 2.5, "x", true] }
    kernels = ["k<{N}>"] | matrix = [{ N = [1] }, { N = 2 }]
    kernels = ["k<{T}>"] | matrix = { T = { float16 = "uint16_t", "1.5x" = 3, on = true } }
    constants = { ITEM = "sizeof(float)", _four = 4, ON = true }
    contracts = {}
    contracts."k<*>" = { grid = "n", block = [32, "m"], cluster = 2, shared-bytes = "4 * n", requires = "n > 0" }
    contracts.k = { cooperative = true, dependent = "n > 1", requires = ["n > 0", "m > 0"], shared-bytes = 0 }
    contracts.k.params.x = { shape = ["*n", 4], length = "n", align = 16, optional = true, written = false }
    contracts.k.params."p.x" = { shape = "n", strides = [1], dtype = "float16", box = [8, "n"], swizzle = 64 }
    contracts.k.params = { x = {}, y = { shape = [] }, p = { x = { length = 1 }, shape = { length = 1 } } }
    contracts.k = { block = "N", params.x.dtype = "{T}" } | matrix = { N = [32, 64], T = ["int8"] }
    link = "rdc"
    link = "lto"
    compiler = "auto"
    compiler = "nvrtc"
    compiler = "nvcc"
    budget = { registers = 64, shared-bytes = 0, stack-bytes = 0, spill-bytes = 0 }
    budget = [{ kernels = "gemm*", registers = 255 }, { kernels = ["a", "b"], spill-bytes = 0 }]
"""
WRONG = """
    source = ["k.cu"]
    targets = ["hopper"]
    targets = ["sm_90b"]
    targets = [4]
    targets = [1000]
    targets = true
    ptx = true
    include = [1]
    include = [{ path = "include" }]
    include = [{ package = "cudaaot", folder = "include" }]
    include = [{ package = "nvidia-cutlass" }]
    defines = ["A=1"]
    defines = { "1A" = 1 }
    defines = { A = [1] }
    options = [3]
    exclude = [true]
    kernels = [1]
    kernels = [" "]
    kernels = ["k<1>;"]
    kernels = { "a b" = "k<1>" }
    kernels = { a = 1 }
    kernels = ["k<{N}>"] | matrix = { N = [] }
    kernels = ["k<{N}>"] | matrix = { N = [[1]] }
    matrix = { "A-B" = [1] }
    matrix = [1]
    kernels = ["k<{T}>"] | matrix = { T = {} }
    kernels = ["k<{T}>"] | matrix = { T = { "a b" = "float" } }
    kernels = ["k<{T}>"] | matrix = { T = { a = ["float"] } }
    constants = ["sizeof(float)"]
    constants = { "A-B" = 1 }
    constants = { A = 1.5 }
    contracts = [{ grid = 1 }]
    contracts = { grid = 1 }
    contracts.params.x = { length = 1 }
    contracts.k = { shared_bytes = 0 }
    contracts.k = { grid = 1.5 }
    contracts.k = { grid = true }
    contracts.k = { grid = " " }
    contracts.k = { block = [[32]] }
    contracts.k = { shared-bytes = [0] }
    contracts.k = { cooperative = [true] }
    contracts.k = { requires = [true] }
    contracts.k = { params = ["x"] }
    contracts.k.params.x = "n"
    contracts.k.params.x = { size = "n" }
    contracts.k.params.p.x = { size = "n" }
    contracts.k.params.x = { length = ["n"] }
    contracts.k.params.x = { shape = [1.5] }
    contracts.k.params.x = { dtype = 16 }
    contracts.k.params.x = { optional = "true" }
    link = true
    link = "static"
    compiler = "clang"
    budget = 64
    budget = {}
    budget = { kernels = "k" }
    budget = { registers = -1 }
    budget = { registers = "64" }
    budget = { spill_bytes = 0 }
"""


def modules(lines):
    return [manifest('sources = ["k.cu"]\n' + line.strip().replace(" | ", "\n")) for line in lines.strip().split("\n")]


WRONG_TABLES = [
    "",
    manifest().replace('name = "demo"', ""),
    manifest().replace('"demo"', '"a/b"'),
    manifest().replace('"demo"', '"demo"\nversion = 1'),
    manifest().replace('"demo"', '"demo"\nauthor = "me"'),
    manifest().replace("[modules.m]", "[modules]"),
    manifest().replace("[modules.m]", '[modules."a b"]'),
    manifest().replace("[modules.m]", "[module.m]"),
    manifest(module=""),
    manifest(module="sources = []"),
    manifest(build='targets = ["sm_90"]\nsources = ["k.cu"]'),
    manifest(build='targets = ["sm_90"]\nconstants = { A = 1 }'),
    manifest(build='targets = ["sm_90"]\ncontracts.k.grids = 1'),
]


def verdicts(text, folder):
    """Whether the schema takes a manifest, and whether the parser does."""
    try:
        is_parsed = bool(read_manifest(write_project(folder, {"cudaaot.toml": text, "k.cu": ""})))
    except ManifestError:
        is_parsed = False
    return VALIDATOR.is_valid(tomllib.loads(text)), is_parsed


def test_it_is_a_valid_schema_with_the_parsers_keys():
    VALIDATOR.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]["build"]["properties"]) == set(BUILD_KEYS)
    assert set(SCHEMA["definitions"]["module"]["properties"]) == set(MODULE_KEYS)
    assert set(SCHEMA["definitions"]["limits"]["properties"]) == {"kernels", *BUDGET_KEYS}
    assert set(SCHEMA["definitions"]["contract"]["properties"]) == set(CONTRACT_KEYS)
    assert set(SCHEMA["definitions"]["rule"]["properties"]) == set(RULE_KEYS)


def test_both_take_every_form_of_every_key(tmp_path):
    texts = [*modules(RIGHT), manifest('sources = "k.cu"').replace("demo", "données-1.x")]
    texts.append(manifest(build='targets = ["sm_90"]\ncontracts.k.grid = 1'))
    assert [text for text in texts if verdicts(text, tmp_path) != (True, True)] == []


def test_both_refuse_the_same_mistakes(tmp_path):
    assert [text for text in modules(WRONG) + WRONG_TABLES if verdicts(text, tmp_path) != (False, False)] == []


def test_it_takes_the_repositorys_own_manifests():
    documents = [
        tomllib.loads(path.read_text()) for top in ("kernels", "tests") for path in (ROOT / top).rglob("cudaaot.toml")
    ]
    documents.append(tomllib.loads((ROOT / "kernels/app/pyproject.toml").read_text())["tool"]["cudaaot"])
    assert [error.message for document in documents for error in VALIDATOR.iter_errors(document)] == []
