import json
import pickle
from dataclasses import astuple, replace

from readers import unzipped
from samples import GOLDEN, INT, pointer

from cudaaot.package.metadata import Tables, decode_tables
from cudaaot.package.nested_types import Layouts
from cudaaot.runtime.kernel_info import Parameter
from cudaaot.signature import Field, Mdspan, Type, untyped


def struct(*types, name="S"):
    return Type(name, "struct", 8, 8, fields=tuple(Field(f"f{at}", type_, 0) for at, type_ in enumerate(types)))


def test_a_layout_is_the_packages_row_with_rows_in_place_of_their_numbers():
    members = unzipped((GOLDEN / "format-1.cudaaot").read_bytes())
    kinds = set()
    for data in (json.loads(text) for name, text in members.items() if name.startswith("metadata/")):
        rows = []
        for row, type_ in zip(data["types"], decode_tables(data)[0], strict=True):
            rows.append(dict(row))
            if "element" in row:
                rows[-1]["element"] = rows[row["element"]]
            if "fields" in row:
                rows[-1]["fields"] = [[name, rows[number], *place] for name, number, *place in row["fields"]]
            assert Layouts().of(type_) == (None if row["kind"] == "untyped" else rows[-1])
            kinds.add(row["kind"])
    assert kinds >= {"scalar", "enum", "pointer", "array", "struct", "union", "tensor_map"}


def test_an_mdspans_types_are_nested_too():
    type_, tables = Type("M", "struct", 16, 8, mdspan=Mdspan("right", pointer(INT), 0, INT, (None, 4), (8,))), Tables()
    tables.type(type_)
    parts = {"pointer": Layouts().of(pointer(INT)), "index": Layouts().of(INT)}
    assert Layouts().of(type_)["mdspan"] == tables.encode()["types"][-1]["mdspan"] | parts


def test_a_pointees_fields_are_one_level_deep():
    outer = Layouts().of(pointer(struct(struct(INT), pointer(struct(INT, name="Far")))))["element"]
    (_, by_value, *_), (_, by_pointer, *_) = outer["fields"]
    assert by_value["fields"][0][1]["dtype"] == "int32"
    assert by_pointer["element"] == {"name": "Far", "kind": "struct", "size": 8, "align": 8}


def test_types_that_multiply_have_no_layout():
    type_ = INT
    for _ in range(60):
        type_ = struct(type_, type_)
    assert Layouts().of(type_) is None


def test_layouts_end_when_their_room_does():
    layouts, large = Layouts(room=10_000), struct(INT, name="x" * 4000)
    assert [layouts.of(type_) is not None for type_ in (large, large, large, INT)] == [True, True, False, True]


def test_a_parameter_is_still_its_four_fields():
    plain, typed = Parameter("n", "int", 0, 4), Parameter("n", "int", 0, 4, INT)
    assert (typed, hash(typed), repr(typed), astuple(typed)) == (plain, hash(plain), repr(plain), ("n", "int", 0, 4))
    assert plain.layout is Parameter("n", "4 bytes", 0, 4, untyped(4)).layout is None
    for copy in (typed, replace(typed, name="m"), pickle.loads(pickle.dumps(typed))):
        assert copy.layout == {"name": "int", "kind": "scalar", "size": 4, "align": 4, "dtype": "int32"}
