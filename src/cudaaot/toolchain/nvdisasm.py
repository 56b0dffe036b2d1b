"""NVIDIA's disassembler. It belongs to no one toolkit: the newest reads the cubins of all."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from cudaaot.binary.cubin import kernel_numbers
from cudaaot.errors import ToolchainError


@cache
def find_nvdisasm() -> str | None:
    """From a wheel, or else from a system toolkit."""
    wheels = [folder for root in sys.path if root for folder in sorted(Path(root).glob("nvidia/*/bin"), reverse=True)]
    homes = [Path(os.environ[name], "bin") for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    folders = [*wheels, *homes, *os.get_exec_path(), "/usr/local/cuda/bin"]
    return shutil.which("nvdisasm", path=os.pathsep.join(map(str, folders)))


def disassemble(cubin: bytes, symbols: Sequence[str] | None = None) -> str:
    """The SASS of these kernels, or of the whole cubin."""
    program = find_nvdisasm()
    if program is None:
        raise ToolchainError("disassembling needs nvdisasm; install it with: pip install nvidia-cuda-nvdisasm")
    command = [program, "--print-code"]
    if symbols is not None:
        numbers = kernel_numbers(cubin)
        command += ["--cuda-function-index", ",".join(str(numbers[symbol]) for symbol in symbols if symbol in numbers)]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        result = subprocess.run([*command, file.name], capture_output=True, text=True, errors="replace")
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise ToolchainError(f"{program} failed: {reason}")
    return result.stdout
