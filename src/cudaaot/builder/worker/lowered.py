"""What nvcc's compile of an image tells of C++ types by the way, which can spare a signature job or shorten it."""

from collections.abc import Sequence
from dataclasses import replace

from cudaaot.image import Image
from cudaaot.toolchain.ptx_cleanup import may_have_a_type
from ..job import Job, with_params
from .frontend import Compiled
from .stage import Stage
from .texts import may_use


def with_lowered_types(
    image: Image, job: Job, compiled: Sequence[Compiled], stage: Stage
) -> tuple[Image, bool, list[str]]:
    """The image, whether it now has all its types, and if not, the classes that DWARF will say little of."""
    if job.link or not compiled or not compiled[0].lowered:
        return image, False, []
    from cudaaot.toolchain.gpu_file import RESOLVED_TYPEDEFS, GpuFile  # the demangler is slow to import

    file = GpuFile(compiled[0].lowered, stage.toolkit_folders())
    has_variables = any(may_have_a_type(variable.name) for variable in image.variables)
    spells_alike = stage.tools.toolkit.release >= (13, 0)  # as debug information does
    if spells_alike and not has_variables and not any(may_use(job, name) for name in RESOLVED_TYPEDEFS):
        params = [file.params(kernel) for kernel in image.kernels]
        if None not in params:
            return replace(image, kernels=tuple(map(with_params, image.kernels, params)), dtypes=()), True, []
    return image, False, file.incomplete_in_dwarf()
