"""Whether a contract fits a kernel's parameters. The builder and the reader both ask, so the runtime need not."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from cudaaot.contract import (
    LAUNCH_NAMES,
    MAX_AXES,
    MAX_VALUE,
    MIN_VALUE,
    OPERATORS,
    ArrayRule,
    Contract,
    Expression,
    Operation,
    members,
    names_in,
    sources,
)
from cudaaot.signature import ARRAY_DTYPE_OF, DTYPE_SIZES, Param, Type, declared_box, has_named_fields, innermost
from .layout import MAX_CONTRACT_TERMS, MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_TERMS

TOO_DEEP = f"it is nested more than {MAX_EXPRESSION_DEPTH} deep, the limit"

_IN_NO_ARRAY = (*ARRAY_DTYPE_OF, "int128", "uint128", "float6_e2m3fn", "float6_e3m2fn")
ARRAY_DTYPE_SIZES = {
    **{name: size for name, size in DTYPE_SIZES.items() if name not in _IN_NO_ARRAY},
    **dict.fromkeys(("float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float4_e2m1fn_x2"), 1),
}
_INTEGERS = {"bool", "char", "byte", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_MAX_MAP_AXES = 5
_MAX_BOX = 256
_SWIZZLES = (0, 32, 64, 128)

# The types at each path. There are several where a struct and its base have fields of one name.
Members = Mapping[str, Sequence[Type]]
# A parameter's path or None, the field of `ArrayRule` or `Contract`, and the position within it.
Key = tuple[str | None, str | None, int]


class Misfit(ValueError):
    """What is wrong at one key of a contract. If `word` is misspelled, it should be one of `choices`."""

    def __init__(self, key: Key, problem: str, word: str = "", choices: Collection[str] = ()) -> None:
        super().__init__(problem)
        self.key, self.word, self.choices = key, word, choices


def members_by_path(params: Sequence[Param]) -> Members:
    """Raises Misfit if the launch, which fills some of them in, would write outside their parameter."""
    if any(_end(param.type) > param.size for param in params):
        raise Misfit((None, "params", 0), "the kernel has a number, a pointer or a map that lies outside its parameter")
    found: dict[str, list[Type]] = {}
    for path, member in members(params):
        found.setdefault(path, []).append(member.type)
    return found


def _end(type_: Type) -> int:
    """Where the last of the integers and arrays in it ends. 0 if it has none."""
    if not has_named_fields(type_):
        return type_.size if is_integer(type_) or _takes_an_array(type_) else 0
    return max(
        (field.offset + end for field in type_.fields if not field.bits and (end := _end(field.type))), default=0
    )


def check_contract(contract: Contract, by_path: Members, unused_values: Collection[str] = ()) -> None:
    """Raises Misfit, whose choices may include `unused_values`. Its time is linear in the contract and the members."""
    _check_terms(contract)
    for rule in contract.arrays:
        type_ = _array_type(rule.path, by_path)
        _check_keys(rule, type_)
        _check_axes(rule, type_)
        _check_dtype(rule, type_)
    listed = [rule.path for rule in contract.arrays]
    if listed != list(filter(set(listed).__contains__, by_path)):
        raise Misfit((None, "params", 0), "they must be in the kernel's order, each once")
    _check_names(contract, by_path, unused_values)
    _check_keywords(contract)
    for key, expression in keyed_expressions(contract):
        if isinstance(expression, int) and (needs := _needed_of_literal(key[1], expression)):
            raise Misfit(key, f"it must be {needs}, but is {expression}")


def keyed_expressions(contract: Contract) -> Iterator[tuple[Key, Expression]]:
    of_rule = ("shape", "strides", "length", "align", "box", "swizzle")
    own = ("requires", "grid", "block", "cluster", "shared_bytes", "cooperative", "dependent")
    fields = [(rule.path, field, getattr(rule, field)) for rule in contract.arrays for field in of_rule]
    for path, field, value in (*fields, *((None, field, getattr(contract, field)) for field in own)):
        items = () if value is None else [value] if isinstance(value, int | str | Operation) else value
        yield from (((path, field, at), item) for at, item in enumerate(items))


def count_terms(expression: Expression) -> int:
    """Raises ValueError for one that is malformed, or as soon as it is past a limit."""
    pending = [(expression, 1)]
    for term, depth in pending:
        if depth > MAX_EXPRESSION_DEPTH:
            raise ValueError(TOO_DEEP)
        if isinstance(term, int) and not MIN_VALUE <= term <= MAX_VALUE:
            raise ValueError("it has an integer that does not fit in 64 bits")
        if isinstance(term, Operation):
            operator, operands = term
            if operator not in OPERATORS:
                raise ValueError(f"it has the unknown operator {operator!r:.40}")
            if len(operands) != (OPERATORS[operator] or max(2, len(operands))):
                raise ValueError(f'it gives "{operator}" {len(operands)} operands')
            if len(pending) + len(operands) > MAX_EXPRESSION_TERMS:
                raise ValueError(f"it has more than {MAX_EXPRESSION_TERMS} numbers, names and operators, the limit")
            pending += [(operand, depth + 1) for operand in operands]
    return len(pending)


def is_integer(type_: Type) -> bool:
    return type_.kind in ("scalar", "enum", "untyped") and type_.dtype in _INTEGERS and type_.size in (1, 2, 4, 8)


def _check_terms(contract: Contract) -> None:
    terms = 0
    for key, expression in keyed_expressions(contract):
        try:
            terms += count_terms(expression)
        except ValueError as error:
            raise Misfit(key, str(error)) from None
        if terms > MAX_CONTRACT_TERMS:
            raise Misfit(
                key, f"the contract has more than {MAX_CONTRACT_TERMS:,} numbers, names and operators, the limit"
            )


def _takes_an_array(type_: Type) -> bool:
    if type_.kind == "pointer":
        return type_.size == 8 and bool(type_.element and type_.element.kind != "function")
    return bool(type_.mdspan) or (type_.kind, type_.size) in (("tensor_map", 128), ("untyped", 8))


def _array_type(path: str, by_path: Members) -> Type:
    key = (path, None, 0)
    if path not in by_path:
        raise _no_such_member(
            key, path, by_path, [each for each, types in by_path.items() if _takes_an_array(types[0])]
        )
    type_, *others = by_path[path]
    if others:
        raise Misfit(key, f'"{path}" could mean {len(others) + 1} fields; rename one')
    if not _takes_an_array(type_):
        fix = "put a condition on it in requires" if is_integer(type_) else "list only pointers, tensor maps and spans"
        if type_.kind == "struct" and type_.fields:
            fix = f'name a field of it, as in params."{path}.{type_.fields[0].name}"'
        raise Misfit(key, f'"{path}" is {type_.name:.100}, which takes no array; {fix}')
    return type_


def _no_such_member(key: Key, path: str, by_path: Members, choices: Collection[str]) -> Misfit:
    parent = path.rpartition(".")[0]
    holder = by_path[parent][0] if parent in by_path else None
    if holder and not has_named_fields(holder):
        return Misfit(
            key, f'"{parent}" is {holder.name:.100}, and a contract names only the fields of a struct or a vector'
        )
    if holder and any(field.bits and f"{parent}.{field.name}" == path for field in holder.fields):
        return Misfit(key, f'"{path}" is a bit-field, which a contract cannot name')
    return Misfit(key, f'there is no {"field" if parent else "parameter"} "{path}"', path, choices)


def _check_keys(rule: ArrayRule, type_: Type) -> None:
    is_plain_map = type_.kind == "tensor_map" and not type_.element
    if is_plain_map and rule.box is None:
        raise Misfit((rule.path, None, 0), "the launch makes this CUtensorMap, and needs its box, as in box = [64, 64]")
    for field in ("box", "swizzle"):
        if getattr(rule, field) is not None and not is_plain_map:
            why = "which declares its own" if type_.kind == "tensor_map" else "and only a CUtensorMap has one"
            raise Misfit((rule.path, field, 0), f'"{rule.path}" is {type_.name:.100}, {why}')


def _check_axes(rule: ArrayRule, type_: Type) -> None:
    if rule.starred is not None and not 0 <= rule.starred < len(rule.shape or ()):
        raise Misfit((rule.path, "shape", 0), "it has no such starred item")
    if rule.starred is not None and rule.strides is not None:
        raise Misfit((rule.path, "strides", 0), 'they cannot go with a shape that has a "*"; name each axis')
    rank, owner = _declared_rank(type_), type_.name
    for field in ("box", "shape", "strides"):
        if (items := getattr(rule, field)) is None:
            continue
        key, is_open = (rule.path, field, 0), field == "shape" and rule.starred is not None
        if len(items) > MAX_AXES:
            raise Misfit(key, f"it has {len(items):,} axes, and the limit is {MAX_AXES}")
        if field == "box" and not 1 <= len(items) <= _MAX_MAP_AXES:
            raise Misfit(key, f"it has {len(items)} axes, and a tensor map has 1 to {_MAX_MAP_AXES}")
        if rank is not None and (len(items) - 1 > rank if is_open else len(items) != rank):
            raise Misfit(
                key, f"it has {len(items)} {'axis' if len(items) == 1 else 'axes'}, but {owner:.100} has {rank}"
            )
        if rank is None and not is_open:
            rank, owner = len(items), f"the {field}"


def _declared_rank(type_: Type) -> int | None:
    if type_.mdspan:
        return None if type_.mdspan.layout == "span" else len(type_.mdspan.extents)
    return (len(declared_box(type_)) or None) if type_.kind == "tensor_map" else None


def _check_dtype(rule: ArrayRule, type_: Type) -> None:
    if rule.dtype is None:
        return
    key = (rule.path, "dtype", 0)
    if rule.dtype not in ARRAY_DTYPE_SIZES:
        raise Misfit(key, f'there is no dtype "{rule.dtype:.100}"', rule.dtype, ARRAY_DTYPE_SIZES)
    size = ARRAY_DTYPE_SIZES[rule.dtype]
    if type_.kind == "tensor_map" and size > 8:
        raise Misfit(key, f"a tensor map has elements of at most 8 bytes, and {rule.dtype} has {size}")
    pointee = (type_.mdspan.pointer if type_.mdspan else type_).element
    is_for_any_data = pointee and (pointee.kind in ("void", "untyped") or pointee.dtype in ("char", "byte"))
    pointee = pointee and innermost(pointee)
    if pointee is None or is_for_any_data or not pointee.size:
        return
    own = (pointee.element if pointee.kind == "vector" and pointee.element else pointee).dtype
    is_storage = pointee.kind != "scalar" or own in _INTEGERS or str(own).startswith(("float6", "int128", "uint128"))
    if rule.dtype != ARRAY_DTYPE_OF.get(own or "", own) and not (is_storage and pointee.size == size):
        raise Misfit(
            key,
            f'"{rule.path}" is {type_.name:.100}, which does not hold {rule.dtype}; '
            f"that needs void*, or a pointer to a storage type of {size} byte{'s' if size > 1 else ''}",
        )


def _check_names(contract: Contract, by_path: Members, unused_values: Collection[str]) -> None:
    values, given = dict(contract.values), sources(contract)
    rules = {rule.path: rule for rule in contract.arrays}
    if len(values) < len(contract.values) or not all(MIN_VALUE <= value <= MAX_VALUE for value in values.values()):
        raise Misfit((None, "values", 0), "each must be named once, and fit in 64 bits")
    for name in values:
        if not name.isidentifier() or name in by_path or name in LAUNCH_NAMES:
            raise Misfit((None, "values", 0), f"{name!r:.100} cannot name one")
    for key, expression in keyed_expressions(contract):
        for path in _tested_for_none(expression):
            if not (isinstance(path, str) and path in rules and rules[path].optional):
                optional = [rule.path for rule in contract.arrays if rule.optional]
                if path in by_path or not optional:
                    raise Misfit(key, f'"{path}" is never None, unless it is an array with optional = true in params')
                raise Misfit(key, f'there is no optional array "{path}"', str(path), optional)
        for name in names_in(expression):
            if name in by_path:
                _check_member(key, name, by_path[name], is_listed=name in rules)
            elif not (name in values or name in LAUNCH_NAMES or (name in given and name.isidentifier())):
                integers = [path for path, types in by_path.items() if is_integer(types[0])]
                if "." in name:
                    raise _no_such_member(key, name, by_path, [*integers, *LAUNCH_NAMES])
                problem = f'"{name}" is no parameter, and no required array has it alone as an axis or a stride'
                raise Misfit(
                    key, problem, name, dict.fromkeys([*integers, *given, *values, *unused_values, *LAUNCH_NAMES])
                )


def _check_member(key: Key, name: str, types: Sequence[Type], is_listed: bool) -> None:
    if len(types) > 1:
        raise Misfit(key, f'"{name}" could mean {len(types)} fields; rename one')
    if name in LAUNCH_NAMES:
        raise Misfit(key, f"\"{name}\" could mean the kernel's parameter or the launch's own; rename the parameter")
    if is_listed and is_integer(types[0]):
        raise Misfit(key, f'"{name}" is listed as an array in params, and so is no integer')
    if types[0].kind == "untyped" and not types[0].dtype:
        raise Misfit(key, f'only the size of "{name}" is recorded, so it may be no integer; build from C++ or PTX')
    if not is_integer(types[0]):
        fix = '; give it a shape, as in shape = ["n"], and use that size' if _takes_an_array(types[0]) else ""
        raise Misfit(key, f'"{name}" is {types[0].name:.100}, and an expression takes integers of up to 64 bits{fix}')


def _tested_for_none(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Operation):
        for operand in expression.operands:
            yield from [operand] if expression.operator == "is None" else _tested_for_none(operand)


def _check_keywords(contract: Contract) -> None:
    shapes = {"grid": contract.grid, "block": contract.block, "cluster": contract.cluster}
    for keyword, items in shapes.items():
        if items is not None and not 1 <= len(items) <= 3:
            raise Misfit((None, keyword, 0), f"it takes one to three items, but has {len(items):,}")
    needs = {"resident": ["block", "shared_bytes", "cluster"]}
    for keyword, items in {**shapes, "shared_bytes": (contract.shared_bytes or 0,)}.items():
        needs[keyword] = [
            name.partition(".")[0] for item in items or () for name in names_in(item) if name in LAUNCH_NAMES
        ]
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        first = next(keyword for keyword in circle if keyword != "resident")
        chain = " needs ".join(circle).replace("_", "-")
        raise Misfit((None, first, 0), f"it depends on itself: {chain}; compute one of them from sizes") from None


def _needed_of_literal(field: str | None, value: int) -> str | None:
    """What a plain number should be, if no launch could pass with it."""
    if field == "align" and (value < 1 or value & (value - 1)):
        return "a power of two"
    if field == "swizzle" and value not in _SWIZZLES:
        return f"one of {', '.join(map(str, _SWIZZLES))}"
    if field == "box" and not 1 <= value <= _MAX_BOX:
        return f"from 1 to {_MAX_BOX}"
    if field in ("block", "cluster") and value < 1:
        return "at least 1"
    return "at least 0" if field in ("grid", "shared_bytes", "length", "shape") and value < 0 else None
