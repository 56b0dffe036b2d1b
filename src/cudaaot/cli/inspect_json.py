"""What `cudaaot inspect --json` writes. docs/cli.md lists the keys."""

import json
from collections.abc import Sequence

import click

from cudaaot.binary.occupancy import occupancies
from cudaaot.image import Alias, Image, KernelInfo, Variable
from cudaaot.package.contents import Contents
from cudaaot.package.layout import max_metadata_bytes
from cudaaot.package.lookup import Match
from cudaaot.package.metadata import Json
from cudaaot.package.nested_types import Layouts
from cudaaot.signature import Param
from .contracts import contract_json


def show_json(contents: Contents, missing: Sequence[Match], sm: int | None, *, detailed: bool) -> None:
    """One kernel a line, written as it goes: to indent a large library's JSON takes longer than to read it."""
    head = {
        "kind": contents.kind,
        "name": contents.name,
        "version": contents.version,
        "size": contents.size,
        "missing": [match.query for match in missing],
    }
    click.echo(f'{{{_members(head)}, "images": [', nl=False)
    layouts = Layouts(room=max_metadata_bytes(contents.size))
    for number, image in enumerate(contents.images):
        kernels = (_kernel(info, layouts) | (_occupancy(info, sm) if detailed else {}) for info in image.kernels)
        lines = ",".join(f"\n    {json.dumps(kernel)}" for kernel in kernels)
        click.echo(f'{"," if number else ""}\n  {{{_members(_image(image))}, "kernels": [{lines}]}}', nl=False)
    click.echo("\n]}")


def _members(values: Json) -> str:
    return json.dumps(values)[1:-1]


def _image(image: Image) -> Json:
    return {
        "module": image.module,
        "source": image.source,
        "variant": dict(image.variant),
        "target": str(image.target),
        "kind": image.kind,
        "size": image.size,
        "sha256": image.sha256,
        "compiler": image.compiler,
        "assembler": image.assembler and str(image.assembler),
        "ptx_version": image.ptx_version,
        "variables": [_variable(variable) for variable in image.variables],
    }


def _kernel(info: KernelInfo, layouts: Layouts) -> Json:
    return {
        "name": info.name,
        "symbol": info.symbol,
        "aliases": [_alias(alias) for alias in info.aliases],
        "registers": info.registers,
        "shared_bytes": info.shared_bytes,
        "stack_bytes": info.stack_bytes,
        "spill_bytes": info.spill_bytes,
        "spills": info.spills or (None if info.spill_bytes is None else False),
        "code_bytes": info.code_bytes,
        "max_threads": info.max_threads,
        "required_block": info.required_block,
        "required_cluster": info.required_cluster,
        "params": [_param(position, param, layouts) for position, param in enumerate(info.params)],
    }


def _alias(alias: Alias) -> Json:
    return {
        "name": alias.name,
        "variant": dict(alias.variant),
        "constants": dict(alias.constants),
        "contract": alias.contract and contract_json(alias.contract),
    }


def _param(position: int, param: Param, layouts: Layouts) -> Json:
    is_untyped = param.type.kind == "untyped"
    return {
        "name": None if is_untyped and param.name == f"arg{position}" else param.name,
        "type": None if is_untyped else param.type.name,
        "offset": param.offset,
        "size": param.size,
        "layout": layouts.of(param.type),
    }


def _occupancy(info: KernelInfo, sm: int | None) -> Json:
    return {"occupancy": [vars(each) for each in occupancies(info, sm or info.target.sm)]}


def _variable(variable: Variable) -> Json:
    return {
        "name": variable.name,
        "symbol": variable.symbol,
        "space": variable.space,
        "type": variable.type.name if variable.type and variable.type.kind != "untyped" else None,
        "size": variable.size,
    }
