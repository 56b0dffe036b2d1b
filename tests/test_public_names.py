"""What a program may rely on. A line of golden/public-names.txt is never removed, nor changed but to take more."""

import dataclasses
import inspect

import click
from samples import GOLDEN

import cudaaot
from cudaaot.builder.manifest import read
from cudaaot.cli import main
from cudaaot.runtime import kernel_info
from cudaaot.runtime.core import devices

RETURNED = [
    devices.Limits,
    devices.Pool,
    devices.PoolStats,
    kernel_info.Info,
    kernel_info.Occupancy,
    kernel_info.Parameter,
]
MADE_BY_USERS = ("Device", "Event", "NvtxRange", "Stream", "TensorMap")


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return inspect.Signature(bare)


def python_names(name, value):
    if inspect.isroutine(value):
        yield f"{name}{parameters(value)}"
    elif not inspect.isclass(value):
        yield name
    elif issubclass(value, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        yield f"{name}{parameters(value) if name in MADE_BY_USERS else ''}"
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        inherited = dir(dict) if issubclass(value, dict) else []
        for member in sorted({*dir(value), *fields} - {*inherited}):
            if not member.startswith("_"):
                yield from python_names(f"{name}.{member}", getattr(value, member, None))


def commands(name, command):
    words = (word for param in command.params for word in param.opts)
    yield " ".join([name, *words])
    if isinstance(command, click.Group):
        for each in command.list_commands(None):
            yield from commands(f"{name} {each}", command.get_command(None, each))


def public_names():
    for name in cudaaot.__all__:
        yield from python_names(name, getattr(cudaaot, name))
    for kind in RETURNED:
        yield from python_names(kind.__name__, kind)
    yield from commands("cudaaot", main)
    for table, keys in (
        ("build", read.BUILD_KEYS),
        ("modules.*", read.MODULE_KEYS),
        ("budget", read.BUDGET_KEYS),
    ):
        yield f"[{table}] {' '.join(keys)}"


def test_they_are_those_on_record():
    assert list(public_names()) == (GOLDEN / "public-names.txt").read_text().splitlines()
