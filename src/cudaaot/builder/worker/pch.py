"""Precompiled headers for the variants of one source.

Only a leading run of toolkit includes is precompiled, since NVRTC does not notice when a precompiled header
is edited. It needs the same `-D` options to reuse one, so a define that no toolkit header mentions becomes a
`#define` after the includes.
"""

import os
import shutil
from pathlib import Path

from cudaaot.toolchain import cxx_text
from ..inputs.macros import read_by_headers
from ..inputs.pch_family import pch_family
from ..job import Job, Pairs
from .texts import toolkit_words

_QUIET_ABOUT_LINE = "--diag-suppress=20283"  # the warning that nothing after our #line can be precompiled


def arrange(job: Job, text: bytes, scratch: Path) -> tuple[bytes, Pairs, list[str]]:
    """The text, the defines and the options with which NVRTC precompiles, or reuses, the leading includes."""
    headers = [name.split("/", 2)[2] for name, _ in job.tree.system if not os.path.isabs(name)]
    end = 0
    for header, line_end in cxx_text.leading_includes(text):
        if os.fsdecode(header) not in headers:
            break
        end = line_end
    shadowed = any(os.path.exists(os.path.join(folder, header)) for folder in job.include for header in headers)
    if not end or shadowed:
        return text, job.defines, []
    early = read_by_headers(job.defines, toolkit_words(job.tree.system))
    late = "".join(f"#define {name} {value}\n" for name, value in job.defines if (name, value) not in early)
    folder = scratch / "precompiled"
    home = folder / str(hash(pch_family(job)))
    stamp = home / str(hash(early))
    if not home.exists():
        shutil.rmtree(folder, ignore_errors=True)  # each takes up to 300 MB
        stamp.mkdir(parents=True)
    elif not stamp.exists():  # the headers mention a define that varies, so no variant could reuse this
        return text, job.defines, []
    line = text.count(b"\n", 0, end) + 1
    text = b"%s#pragma nv_hdrstop\n%s#line %d\n%s" % (text[:end], late.encode(), line, text[end:])
    return text, early, ["--pch", f"--pch-dir={stamp}", "--pch-messages=false", _QUIET_ABOUT_LINE]
