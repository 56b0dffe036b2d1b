"""The C launcher. All else is in pyproject.toml."""

import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

# Vectorcall joined the stable ABI in Python 3.12. Free-threaded builds have no stable ABI.
stable = sys.version_info >= (3, 12) and not sysconfig.get_config_var("Py_GIL_DISABLED")

setup(
    ext_modules=[
        Extension(
            "cudaaot.runtime._launcher",
            sorted(glob("src/cudaaot/runtime/c/*.c")),
            depends=sorted(glob("src/cudaaot/runtime/c/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030C0000")] if stable else [],
            extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden"],
            py_limited_api=stable,
            optional=True,  # without a C compiler, launches go through Python
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp312"}} if stable else {},
)
