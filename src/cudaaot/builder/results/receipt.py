"""A record of what a package was built from, so that a build with nothing to do need not write it again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaaot.files import sha256_of
from ..inputs.tool_states import ToolStates
from ..job import States, digest_of
from ..plan import Plan


class Receipt(NamedTuple):
    images: int
    messages: Sequence[str]
    relies_on: States


def read_receipt(plan: Plan, package: Path) -> Receipt | None:
    """The receipt of the build that wrote `package`, if this plan would write the same bytes."""
    data = b""
    with suppress(OSError), open(package, "rb") as file:
        data = plan.cache.read_record(_name(package), _inputs_digest(plan, sha256_of(file)))
    if not data:
        return None
    receipt = Receipt(*json.loads(data))
    return None if ToolStates(plan.tools, plan.scanner).differing(receipt.relies_on.items()) else receipt


def write_receipt(plan: Plan, package: Path, sha256: str, receipt: Receipt) -> None:
    plan.cache.write_record(_name(package), json.dumps(receipt).encode(), _inputs_digest(plan, sha256))


def _name(package: Path) -> object:
    return ["receipt", str(package.absolute())]


def _inputs_digest(plan: Plan, sha256: str) -> str:
    """The package, and all that decides it and its messages. A receipt's checksum holds only for this digest."""
    trees = [(tree.digest, tree.host_probes) for tree in plan.scanner.trees.values()]
    libraries = {unit.module.name: unit.libraries.usable for unit in plan.units}
    return digest_of([repr(plan.project), plan.tools.identity, plan.tools.system, trees, libraries, sha256])
