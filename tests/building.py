"""Building a small project and reading back what it gave."""

import io
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from elftools.elf.elffile import ELFFile
from projects import manifest, write_project

import cudaaot
from cudaaot.builder.inputs.outline import Outliner
from cudaaot.builder.job import Output
from cudaaot.package.reader import PackageFile
from cudaaot.toolchain.discovery import find_program, find_toolkit

TOOLKIT = find_toolkit()
FILL = "__global__ void fill(int* x) { x[threadIdx.x] = 1; }\n"
ANSWER = FILL + "__device__ int answer = N;\n"
# The preprocessor works on this for hours.
ENDLESS = "#define A0 0+\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(50)) + "#if A50 0\n#endif\n"

needs_nvcc = pytest.mark.skipif("nvcc" not in TOOLKIT.parts, reason="this toolkit has no nvcc")


def build(folder, source=None, module='sources = ["k.cu"]', defaults='targets = ["sm_90"]', files=(), **settings):
    """Build `k.cu` and `files` as the module `m`."""
    sources = {"k.cu": source} if source is not None else {}
    return cudaaot.build(
        write_project(folder, {"cudaaot.toml": manifest(module, defaults), **sources, **dict(files)}), **settings
    )


@contextmanager
def from_whole_sources():
    """Meanwhile, every image takes its types from a compile of its whole source with debug information."""
    with (
        mock.patch.object(Outliner, "outlined", return_value=None),
        mock.patch.multiple(Output, is_typed=False, classes=()),
    ):
        yield


def signature_jobs(result):
    """The kind of each that ran."""
    return [("whole", "outline")["outline" in job] for job in result.reasons if job.endswith("signatures")]


def images(result):
    with PackageFile(result.package) as archive:
        return archive.verify()


def kernels(result):
    return {kernel.name: kernel for image in images(result) for kernel in image.kernels}


def code(result):
    """The bytes of each image."""
    with PackageFile(result.package) as archive:
        return [archive.read(image) for image in archive.images()]


def nvcc_cubin(source, *options):
    """What plain nvcc makes of a file, for sm_90."""
    output = Path(source).with_suffix(".nvcc")
    subprocess.run([TOOLKIT.parts["nvcc"], "-cubin", "-arch=sm_90", *options, source, "-o", output], check=True)
    return output.read_bytes()


def machine_code(cubin):
    """Each kernel's instructions, by symbol."""
    sections = ELFFile(io.BytesIO(cubin)).iter_sections()
    return {section.name[6:]: section.data() for section in sections if section.name.startswith(".text.")}


def program(name):
    return find_program(str(Path(sys.executable).with_name(name)), name) or pytest.skip(f"needs {name}")


def constants(cubin):
    """The bytes that each initialised `__device__` variable starts with, by symbol."""
    elf = ELFFile(io.BytesIO(cubin))
    home = elf.get_section_index(".nv.global.init")
    symbols = [s for s in elf.get_section_by_name(".symtab").iter_symbols() if s["st_shndx"] == home and s["st_size"]]
    return {s.name: elf.get_section(home).data()[s["st_value"] :][: s["st_size"]] for s in symbols}


def answer(result):
    """The value of `__device__ int answer` in the first image."""
    return int.from_bytes(constants(code(result)[0])["answer"], "little", signed=True)
