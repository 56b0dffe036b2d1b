"""A contract as the C core's tables. Each key of a row is a field in c/core/contract.h."""

from collections.abc import Sequence

from cudaaot.contract import MAX_VALUE, MIN_VALUE, SHAPE_NAMES, ArrayRule, Expression, Operation
from .config import LaunchConfig
from .members import Members, range_of
from .tables import Row

_OPERATORS = {
    "+": "ADD",
    "-": "SUBTRACT",
    "*": "MULTIPLY",
    "//": "DIVIDE",
    "%": "MODULO",
    "**": "POWER",
    "==": "EQUAL",
    "!=": "UNEQUAL",
    "<": "LESS",
    "<=": "LESS_EQUAL",
    ">": "GREATER",
    ">=": "GREATER_EQUAL",
    **{name: name.upper() for name in ("if", "and", "or", "not", "min", "max", "cdiv", "round_up")},
}


class ContractTables:
    """`offsets` are those of the parameters, among the bytes that C packs."""

    def __init__(self, members: Members, offsets: Sequence[int], multiprocessors: int) -> None:
        contract = members.contract
        self._members, self._offsets = members, offsets
        self._numbers = {**dict(contract.values), "sms": multiprocessors}
        self._rule_places = {path: place for place, path in enumerate(members.rules)}
        self._variable_places = {name: place for place, name in enumerate({**members.integers, **members.sources})}
        self.variable_names = list(self._variable_places)
        self.expressions: list[Row] = [{}]  # the first stands for none
        self.variables = list(map(self._variable, self.variable_names))
        self.rules = list(map(self._rule, contract.arrays))
        self.fields: Row = {"has_contract": True}
        if contract.requires:
            self.fields["contract.requires"] = self._add(Operation("and", contract.requires))
        for keyword in LaunchConfig._fields:
            if (rule := getattr(contract, keyword)) is not None:
                items = rule if keyword in ("grid", "block", "cluster") else (rule,)
                self.fields[f"contract.keywords[{keyword.upper()}]"] = self._add_all(items)
        asks_occupancy = any(row.get("op") == "OP_RESIDENT" for row in self.expressions)
        self.fields["contract.calls_driver"] = asks_occupancy or any(rule.box for rule in contract.arrays)

    def _variable(self, name: str) -> Row:
        row: Row = {}
        if member := self._members.integers.get(name):
            low, high = range_of(member)
            row = {"offset": self._offsets[member.param] + member.offset, "size": member.type.size}
            row |= {"is_signed": member.is_signed, "min": max(low, MIN_VALUE), "max": min(high, MAX_VALUE)}
        if source := self._members.sources.get(name):
            rule = self._rule_places[source.rule.path]
            row |= {"has_source": True, "rule": rule, "item": source.item, "is_stride": source.is_stride}
        return row

    def _rule(self, rule: ArrayRule) -> Row:
        member = self._members.arrays[rule.path]
        return {
            "optional": rule.optional,
            "has_shape": rule.shape is not None,
            "has_strides": rule.strides is not None,
            "has_star": rule.starred is not None,
            "rank": len(rule.shape or rule.strides or ()),
            "starred": rule.starred or 0,
            **{key: self._add(getattr(rule, key)) for key in ("length", "align", "swizzle")},
            **{key: self._add_all(getattr(rule, key) or ()) for key in ("shape", "strides", "box")},
            "unit": self._members.unit(rule),
            "box_rank": len(rule.box or ()),
            "offset": self._offsets[member.param] + member.offset,
        }

    def _add_all(self, expressions: Sequence[Expression]) -> tuple[int, ...]:
        return tuple(map(self._add, expressions))

    def _add(self, expression: Expression | None) -> int:
        if expression is None:
            return 0
        self.expressions.append(self._row(expression))
        return len(self.expressions) - 1

    def _row(self, expression: Expression) -> Row:
        if isinstance(expression, int):
            return {"op": "OP_NUMBER", "number": expression}
        if isinstance(expression, str):
            if expression in self._numbers:
                return self._row(self._numbers[expression])
            if expression in SHAPE_NAMES:
                return {"op": "OP_SHAPE", "number": SHAPE_NAMES.index(expression)}
            if expression == "resident":
                return {"op": "OP_RESIDENT"}
            return {"op": "OP_VARIABLE", "number": self._variable_places[expression]}
        operator, operands = expression
        if operator == "is None":
            return {"op": "OP_IS_NONE", "number": self._rule_places[str(operands[0])]}
        if operator == "neg":
            operator, operands = "-", (0, *operands)
        if operator in ("and", "or", "min", "max") and len(operands) != 2:
            if len(operands) == 1:
                return self._row(operands[0])
            half = len(operands) // 2  # C takes two, and recurses only as deep as the tree
            operands = (Operation(operator, operands[:half]), Operation(operator, operands[half:]))
        return {"op": f"OP_{_OPERATORS[operator]}", "operands": self._add_all(operands)}
