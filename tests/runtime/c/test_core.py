import subprocess
from pathlib import Path

from projects import ROOT

CORE = ROOT / "src/cudaaot/runtime/c/core"


def test_the_core_checks_packs_and_launches_with_no_python(tmp_path):
    sources = [Path(__file__).with_name("host.c"), *CORE.glob("*.c")]
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{CORE}"]
    subprocess.run(["gcc", *flags, *sources, "-lm", "-o", tmp_path / "host"], check=True)
    assert subprocess.check_output([tmp_path / "host"], text=True).splitlines() == [
        "right: saxpy<<<(4, 1, 1), (256, 1, 1), 0, 0x50>>>(2.5, 0x1010, -8)",
        "float64: declined",
        "strided: declined",
        "too large for int: declined",
        "too many threads: declined",
        "no threads: declined",
    ]
