"""nvcc: CUDA C++ to PTX, for sources that NVRTC cannot compile."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from . import process
from .nvrtc import NAME_EXPRESSIONS
from .result import CompilerResult

_ADDRESS = re.compile(rb"^[^\n]*\b__cudaaot_kernel_(\d+) = ([\w$]+);\n", re.MULTILINE)
_PREREQUISITE = re.compile(r"(?:\\[ #]|\S)+")  # in a rule for Make


class Byproducts(NamedTuple):
    headers: Sequence[str] = ()  # those that were read by an absolute path
    lowered: str = ""  # the .gpu file, and then the stub file
    preprocessed: bytes = b""  # only with `keep`


def compile_source(
    program: str, host: str, name: str, text: bytes, options: Sequence[str], kernels: Sequence[str], *, keep: bool
) -> tuple[CompilerResult, Byproducts]:
    """Compile `text` in place of the file `name`.

    The working folder must be a private copy of the project, since the file is rewritten meanwhile.
    """
    source = Path(name)
    original = source.read_bytes()
    # Taking a template's address instantiates it, and the PTX then shows its symbol.
    uses = [f"__device__ void* __cudaaot_kernel_{n} = (void*)({kernel});\n" for n, kernel in enumerate(kernels)]
    if uses:
        text += f'\n\n#line 1 "{NAME_EXPRESSIONS}"\n{"".join(uses)}'.encode()
    with TemporaryDirectory(dir=".") as folder:
        stem = os.path.join(os.path.basename(folder), "output")
        # nvcc hands its arguments to a shell, so only a harmless spelling of the name is passed.
        plain = source.with_name(re.sub(r"[^\w.+-]|^-", "_", source.name, flags=re.ASCII))
        plain = plain if plain == source else plain.with_name(f"_{plain.name}")
        command = [program, "-ccbin", host, "-ptx", "-x", "cu", "-Wno-deprecated-gpu-targets", *options]
        # Left alone, nvcc hashes the absolute path into the names of anonymous namespaces.
        command += ["-Xcicc", f"--orig_src_path_name,{plain.name}", "-o", f"{stem}.ptx"]
        command += ["-Xcompiler", f"-MD,-MF,{stem}.d"]  # nvcc's own -MD would preprocess a second time
        command += ["-Xcicc", f"--gen_c_file_name,{stem}.c,--stub_file_name,{stem}.stub.c"]
        command += ["-Xcicc", f"--gen_device_file_name,{stem}.gpu"]
        command += ["--keep", f"--keep-dir={os.path.dirname(stem)}"] if keep else []
        try:
            plain.write_bytes(text)
            succeeded, log = process.run([*command, shell_safe(str(plain))])
        finally:
            if plain == source:
                source.write_bytes(original)
            else:
                plain.unlink(missing_ok=True)
        log = log.replace(str(plain), name)
        if not succeeded:
            return CompilerResult(None, log), Byproducts()
        ptx, rule, gpu, stub = (Path(f"{stem}.{suffix}").read_bytes() for suffix in ("ptx", "d", "gpu", "stub.c"))
        preprocessed = Path(folder, f"{plain.stem}.cpp1.ii").read_bytes() if keep else b""
    paths = (re.sub(r"\\([ #])|\$(\$)", r"\1\2", path) for path in _PREREQUISITE.findall(os.fsdecode(rule)))
    symbols = {kernels[int(number)]: symbol.decode() for number, symbol in _ADDRESS.findall(ptx)}
    if b".debug_info" not in ptx:  # debug information refers to the variables
        ptx = _ADDRESS.sub(b"", ptx)
    headers = list(filter(os.path.isabs, paths))
    return CompilerResult(ptx, log, symbols), Byproducts(headers, os.fsdecode(gpu + stub), preprocessed)


def shell_safe(path: str) -> str:
    """A spelling of a relative path that survives nvcc's shell: the path, or one through a link to its folder."""
    if not re.search(r"[$`\"\\,]|^-", path):
        return path
    folder, name = (path, "") if os.path.isdir(path) else os.path.split(path)
    link = f".link-{os.fsencode(folder).hex()[-200:]}"
    if not os.path.islink(link):
        os.symlink(folder, link)
    return os.path.join(link, name)
