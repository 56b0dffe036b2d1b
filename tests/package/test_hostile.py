"""Files from other people: each is read, or refused in one line with little time and memory."""

import json
import struct
import subprocess
import sys
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from readers import READERS, flattened, unzipped, zipped
from samples import GOLDEN, INT, fatbin_of, image, kernel, package, pointer, ptx_of, run_tool, saved

from cudaaot.binary.zstd import zstd
from cudaaot.errors import Error
from cudaaot.package.reader import PackageFile

SMALL = "__constant__ int c; template <class T> __global__ void k(T* p) { *p = c; } template __global__ void k(int*);"
PTX = b".version 8.0 .target sm_80 "
IMAGE = image("sm_90", kernel("k", pointer(INT)))
MB = 1 << 20


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("valid")
    saved(folder / "k", fatbin_of(SMALL))
    (folder / "k.s").write_text('.section .nv_fatbin, "a"\n.incbin "k"\n')
    run_tool("gcc", "-c", "k.s", "-o", "a_member_with_a_long_name.o", cwd=folder)
    run_tool("ar", "rcs", "k.a", "a_member_with_a_long_name.o", cwd=folder)
    with PackageFile(GOLDEN / "format-1.cudaaot") as golden:
        first = golden.images()[0]
        rich = package((first, golden.read(first)))
    with_contracts = (GOLDEN / "format-2.cudaaot").read_bytes()
    return {
        "cubin": [path.read_bytes() for path in sorted(GOLDEN.glob("cubins/*_90.cubin"))],
        "ptx": [ptx_of(SMALL), (GOLDEN / "cubins/store.ptx").read_bytes()],
        "fatbin": [fatbin_of(SMALL, mode) for mode in ("none", "speed", "size")],
        "host": [(folder / name).read_bytes() for name in ("a_member_with_a_long_name.o", "k.a")],
        "package": [package(IMAGE), flattened(package(IMAGE)), flattened(rich), flattened(with_contracts)],
        "contract": [b"", b"\0" * 5],
        "symbol": [b"_ZN3ops3padINS_4TileIfLi8EEEJPKiA4_dEEEvT_DpT0_", b"_Z3anyIZ4makeIdEPvT_iEUlfPdE_EvS2_"],
    }


_REPLACEMENTS = st.binary(max_size=4) | st.sampled_from([b"\xff" * 8, bytes(4), b"-1", b"9" * 20, b"null", b"[]", b"{"])
_EDITS = st.lists(st.tuples(st.randoms(use_true_random=False), _REPLACEMENTS, st.booleans()), min_size=1, max_size=4)


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=250, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(choice=st.integers(0, 5), edits=_EDITS)
def test_a_mutated_file_is_read_or_refused(valid, reader, choice, edits):
    data = valid[reader][choice % len(valid[reader])]
    for random, replacement, overwrite in edits:
        at = random.randrange(len(data) + 1)
        data = data[:at] + replacement + data[at + (len(replacement) if overwrite else 1) :]
    try:
        READERS[reader](data)
    except Error as error:
        assert len(str(error)) < 1000, "an error is one line, not a dump of the file"


def test_the_files_that_are_mutated_are_valid(valid):
    read = [READERS[reader](data) for reader, files in valid.items() for data in files]
    assert read[-1].startswith("any<make<double>(double, int)::{lambda(float, double*)#1}>(")


def zeros(size):
    compressor = zstd.ZstdCompressor(1)
    return b"".join(compressor.compress(bytes(MB)) for _ in range(size // MB)) + compressor.flush()


def with_member(name, content):
    return zipped(unzipped(package(IMAGE)) | {name: content}, zipfile.ZIP_DEFLATED)


def with_metadata(**keys):
    return with_member("metadata/0.json", json.dumps(json.loads(unzipped(package(IMAGE))["metadata/0.json"]) | keys))


def with_image(claimed, frame):
    members = unzipped(package(IMAGE))
    members["metadata/0.json"] = members["metadata/0.json"].replace(
        b'"size":%d' % IMAGE[0].size, b'"size":%d' % claimed
    )
    return zipped(members | {f"images/{IMAGE[0].sha256}.zst": frame})


def fatbin(claimed, frame, flags=0x8000, copies=1):
    entry = struct.pack("<H2xIQI20xQ8xQ", 2, 64, len(frame), len(frame), flags, claimed) + frame
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry) * copies) + entry * copies


def huge_directory():
    entry = struct.pack("<4s24xH16x", b"PK\1\2", 1) + b"a"
    return b"PK\3\4" + entry * 300_000 + struct.pack("<4s8xII2x", b"PK\5\6", len(entry) * 300_000, 4)


def cubin_with_sections(count):
    cubin = bytearray((GOLDEN / "cubins/13.0-sm_90.cubin").read_bytes())
    struct.pack_into("<H", cubin, 60, 0)
    struct.pack_into("<Q", cubin, int.from_bytes(cubin[40:48], "little") + 32, count)
    return bytes(cubin)


def expanding_names():
    doubling = "".join(f"S0_IS{digit}_S{digit}_E" for digit in "123456789AB")
    return "".join(f".entry _Z5k{n:04}I1pIiiE{doubling}Evv() {{}}" for n in range(2000)).encode()


def doubling_types():
    first = {"name": "t", "kind": "struct", "size": 1, "align": 1}
    return [first, *(first | {"fields": [["a", n, 0], ["b", n, 0]]} for n in range(60))]


HOSTILE = {
    "image larger than recorded": (lambda: with_image(200 * MB, zeros(400 * MB)), "does not expand"),
    "image with the wrong checksum": (lambda: with_image(250 * MB, zeros(250 * MB)), "SHA-256"),
    "oversized image": (lambda: with_image(1 << 40, b""), "the limit is"),
    "metadata bomb": (lambda: with_member("metadata/0.json", bytes(20 * MB)), "the limit is"),
    "metadata of empty lists": (lambda: with_member("metadata/0.json", b"[" + b"[]," * 5 * MB + b"0]"), "weight"),
    "nested metadata": (lambda: with_member("metadata/0.json", b"[" * 100_000), "recursion"),
    "doubling types": (lambda: with_metadata(types=doubling_types()), "members within a type"),
    "huge parameter": (lambda: with_metadata(params=[[["p", 0, 1 << 40, 8]]]), "a kernel's parameters"),
    "empty names": (lambda: with_member("names.jsonl", b"\n" * 30 * MB), "number of rows"),
    "huge ZIP directory": (huge_directory, "limit of"),
    "zstd bomb in a fatbin": (lambda: fatbin(250 * MB, zeros(250 * MB)), "the limit is"),
    "largest image that a fatbin may hide": (lambda: fatbin(48 * MB, zeros(48 * MB)), "not a cubin"),
    "many bombs in a fatbin": (lambda: fatbin(40 * MB, zeros(40 * MB), copies=500), "size of its images"),
    "LZ4 bomb in a fatbin": (lambda: fatbin(1 << 31, b"\x1f\0\1\0\xff", 0x2000), "the limit is"),
    "endless fatbin entries": (lambda: fatbin(0, b"", 0, copies=60_000), "number of images"),
    "endless sections": (lambda: cubin_with_sections(1 << 40), "number of sections"),
    "nested PTX": (lambda: PTX + b".entry k() " + b"{" * 20 * MB, "too many blocks"),
    "unclosed comments in PTX": (lambda: PTX + b".entry k() {" + b"/* " * 5 * MB, "never closed"),
    "endless PTX pragmas": (lambda: PTX + b".entry k()" + b" .pragma ;" * MB, "limit of 100"),
    "names that expand": (lambda: PTX + expanding_names() + b".entry () {}", "has no name"),
    "endless PTX parameters": (lambda: PTX + b".entry k(" + b".param .u8 a," * MB + b") {}", "the limit is"),
}

# Reads as `verify` and `inspect` do, in a process of its own, and reports what that cost. A new process takes over
# its parent's ru_maxrss, but not its VmHWM.
_MEASURE = """
import re, sys, time
from cudaaot.errors import Error
from cudaaot.package.contents import open_contents
from cudaaot.package.reader import PackageFile
for path in sys.argv[1:]:
    start, message = time.process_time(), ""
    try:
        with open_contents(path) as contents:
            [contents.read(image) for image in contents.images]
        PackageFile(path).names()
    except Error as error:
        message = str(error)
    peak = re.search(r"VmHWM:\\s*(\\d+)|$", open("/proc/self/status").read())[1] or 0
    print(time.process_time() - start, peak, repr(message), sep="\\t")
"""


@pytest.mark.slow
def test_crafted_files_are_refused_in_one_line_and_200_mb(tmp_path):
    paths = [saved(tmp_path / str(number), make()) for number, (make, _) in enumerate(HOSTILE.values())]
    result = subprocess.run([sys.executable, "-c", _MEASURE, *paths], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    for (name, (_, reason)), line in zip(HOSTILE.items(), result.stdout.splitlines(), strict=True):
        _, kilobytes, message = line.split("\t")
        assert reason in message and "\\n" not in message, name
        assert int(kilobytes) < 200_000, name
