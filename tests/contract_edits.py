"""The golden package's contracts, edited as JSON, which changes to bytes would nearly always break first."""

import json
import struct
from pathlib import Path

from cudaaot.contract import LAUNCH_NAMES, OPERATORS, members, names_in, sources, spell
from cudaaot.runtime.launch.contract_tables import ContractTables
from cudaaot.runtime.launch.members import Members

GOLDEN_2 = Path(__file__).parent / "golden/format-2.cudaaot"

_VALUES = [None, True, False, 0, 1, -1, 3, 2**63 - 1, 2**63, 1.5, "", "_", "p.q", [], {}, *OPERATORS, *LAUNCH_NAMES]


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def edited(metadata, edits):
    """Every five bytes of `edits` pick a place, what to do there, and another place or a value."""
    data = json.loads(metadata)
    # Those of the signatures too, which can turn a valid contract into one that does not fit.
    roots = [data["contracts"]] * 4 + [data["types"], data["params"], *(row["kernels"] for row in data["images"][:1])]
    for first, action, second in struct.iter_unpack("<HBH", edits[: min(len(edits) // 5, 8) * 5]):
        root, action = divmod(action, 5)
        if not (places := list(_places(roots[root % len(roots)]))):
            continue
        (holder, key), (other, other_key) = places[first % len(places)], places[second % len(places)]
        value = json.loads(json.dumps(other[other_key] if action < 2 else _VALUES[second % len(_VALUES)]))
        if action == 1 and isinstance(holder, dict):
            holder[str(other_key)] = value
        elif action == 1:
            holder.insert(key, value)
        elif action == 2:
            del holder[key]
        else:
            holder[key] = [value, holder[key], holder[key]] if action == 3 else value
    return json.dumps(data)


def check_usable(contract, params):
    """What the runtime takes for granted."""
    types = {path: member.type for path, member in members(params)}
    known = {*dict(contract.values), *LAUNCH_NAMES, *sources(contract)}
    for rule in contract.arrays:
        assert types[rule.path].kind in ("pointer", "tensor_map", "untyped") or types[rule.path].mdspan
        assert rule.starred is None or (rule.shape[rule.starred] is not None and rule.strides is None)
    found = Members(contract, params)
    ContractTables(found, [param.offset for param in params], 132)
    for member in (*found.arrays.values(), *found.integers.values()):
        assert member.offset + member.type.size <= params[member.param].size
    for expression in contract.expressions():
        spell(expression)
        for name in names_in(expression):
            assert "float" not in types[name].dtype if name in types else name in known
