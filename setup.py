"""The C launcher. All else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

# It does not use the stable ABI, which makes a function call of every field access, on a path that is little else.
launcher = Extension(
    "cudaaot.runtime._launcher",
    sorted(glob("src/cudaaot/runtime/c/*/*.c")),
    depends=sorted(glob("src/cudaaot/runtime/c/*/*.h")),
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-fno-plt"],
    libraries=["m"],
    optional=True,  # without a C compiler, launches go through Python
)

setup(ext_modules=[launcher])
