"""Contracts in a package: what is written comes back, and what is damaged or hostile is refused on reading."""

import json
import random
from dataclasses import replace

import pytest
from projects import run_cli
from readers import READERS, unzipped, zipped
from samples import FLOAT, INT, image, kernel, package, pointer, saved

from cudaaot.contract import ArrayRule, Contract, Operation
from cudaaot.errors import BuildError, PackageError
from cudaaot.image import Alias
from cudaaot.package import contracts
from cudaaot.package.contract_checks import ARRAY_DTYPE_SIZES, Misfit, check_contract, members_by_path
from cudaaot.package.lookup import find_kernel
from cudaaot.package.reader import PackageFile
from cudaaot.runtime.values.dtypes import BY_NAME
from cudaaot.signature import Field, Param, Type, untyped

PAIR = Type("Pair", "struct", 8, 4, fields=(Field("n", INT, 0), Field("scale", FLOAT, 4)))
TYPES = (pointer(FLOAT), pointer(FLOAT), INT, PAIR)
CONTRACT = Contract(
    arrays=(ArrayRule("p0", shape=("rows", "p2"), starred=0), ArrayRule("p1", shape=(), optional=True, written=False)),
    requires=(Operation("<", ("p3.n", "N")),),
    values=(("N", -(2**63)),),
    grid=("rows",),
    shared_bytes=0,
    cooperative=0,
)


def holding(target, *carried):
    aliases = tuple(Alias(f"k{at}", contract=contract) for at, contract in enumerate(carried))
    return image(target, kernel("k", *TYPES, aliases=aliases))


VALID = package(holding("sm_90", CONTRACT))


def edited(edit, member="metadata/0.json"):
    members = unzipped(VALID)
    data = json.loads(members[member])
    edit(data)
    return zipped(members | {member: json.dumps(data)})


def test_they_come_back_and_equal_ones_share_a_row():
    other = replace(CONTRACT, grid=(1, 2))
    written = [holding("sm_80", CONTRACT, None, other, Contract()), holding("sm_90", other, CONTRACT)]
    data = package(*written)
    archive = PackageFile(data)
    assert (archive.format, archive.verify()) == (2, [each for each, _ in written])
    metadata = json.loads(unzipped(data)["metadata/0.json"])
    assert [row["kernels"][0]["contracts"] for row in metadata["images"]] == [[0, None, 1, 2], [1, 0]]


def test_a_package_with_none_is_format_1():
    data = package(holding("sm_90", None))
    assert PackageFile(data).format == 1
    assert b"contracts" not in unzipped(data)["metadata/0.json"]


def test_format_1_cannot_hold_one():
    with pytest.raises(PackageError, match="it has contracts, which format 1 cannot hold"):
        PackageFile(edited(lambda index: index.update(format=1), "index.json")).images()


def test_the_dtypes_are_those_of_the_runtime():
    assert {name: dtype.itemsize for name, dtype in BY_NAME.items()} == ARRAY_DTYPE_SIZES


def contract(**keys):
    return lambda data: data["contracts"][0].update(keys)


def requires(*expressions):
    return contract(requires=expressions)


def rule(**keys):
    return lambda data: data["contracts"][0]["arrays"][0].update(keys)


def rows(numbers):
    return lambda data: data["images"][0]["kernels"][0].update(contracts=numbers)


def nested(levels):
    return 1 if levels == 1 else ["neg", nested(levels - 1)]


def shared_by_many_aliases(data):
    requires(*[["min", *[1] * 200]] * 50)(data)
    data["images"][0]["kernels"][0].update(aliases=[["k", {}]] * 5000, contracts=[0] * 5000)


def doubling_fields(data):
    for _ in range(16):
        half = len(data["types"]) - 1
        data["types"].append({"name": "t", "kind": "struct", "size": 8, "align": 1, "fields": [["f" * 9, half, 0]] * 2})
    data["types"][-1]["fields"] = data["types"][-1]["fields"][:1]
    data["params"][0] += [["q", len(data["types"]) - 1, 0, 8]] * 1000


def field_outside(data):
    next(row for row in data["types"] if row["name"] == "Pair")["fields"][0][2] = 6


HOSTILE = {
    "a later key": (contract(overlaps=False), "key 'overlaps', which this cudaaot cannot check"),
    "a later key of a rule": (rule(disjoint=True), "key 'disjoint', which this cudaaot cannot check"),
    "no table": (lambda data: data.pop("contracts"), "malformed"),
    "no such row": (rows([1]), "malformed"),
    "a row from the end": (rows([-1]), "negative"),
    "too few rows": (rows([]), "malformed"),
    "too many rows": (rows([0, 0]), "malformed"),
    "no path": (contract(arrays=[{}]), "malformed"),
    "null": (contract(shared_bytes=None), "malformed"),
    "a float": (requires(1.0), "malformed"),
    "a boolean": (requires(True), "malformed"),
    "no operator": (requires([]), "malformed"),
    "an unknown operator": (requires(["<<", 1, 2]), "unknown operator '<<'"),
    "too few operands": (requires(["min", 1]), '"min" 1 operands'),
    "too many operands": (requires(["+", 1, 2, 3]), '"+" 3 operands'),
    "text to run": (requires("__import__('os')"), "is no parameter"),
    "text as a size": (rule(shape=["rows", "1+1"]), "is no parameter"),
    "a float's name": (requires("p3.scale"), "takes integers"),
    "an array's name": (requires("p0"), "takes integers"),
    "None of a required array": (requires(["is None", "p0"]), "never None"),
    "None of a number": (requires(["is None", 1]), "no optional array"),
    "a large integer": (requires(2**63), "64 bits"),
    "a large value": (contract(values=[["N", -(2**63) - 1]]), "64 bits"),
    "a value twice": (contract(values=[["N", 1], ["N", 2]]), "named once"),
    "a value over a parameter": (contract(values=[["N", 1], ["p2", 2]]), "'p2' cannot name one"),
    "a value over the launch's own": (contract(values=[["N", 1], ["sms", 2]]), "'sms' cannot name one"),
    "too deep": (requires(nested(33)), "more than 32 deep"),
    "too wide": (requires(["min", *[1] * 256]), "more than 256"),
    "too large": (requires(*[1] * 16_385), "more than 16,384"),
    "an unknown path": (rule(path="q"), 'no parameter "q"'),
    "an integer as an array": (rule(path="p2"), "takes no array"),
    "a rule twice": (rule(path="p1"), "each once"),
    "rules out of order": (lambda data: data["contracts"][0]["arrays"].reverse(), "the kernel's order"),
    "a star outside the shape": (rule(starred=2), "no such starred item"),
    "a star with strides": (rule(strides=[1, 1]), "cannot go with"),
    "too many axes": (rule(shape=["rows"] * 17), "the limit is 16"),
    "a box for a pointer": (rule(box=[8]), "only a CUtensorMap"),
    "an unknown dtype": (rule(dtype="{T}"), "no dtype"),
    "four axes of a grid": (contract(grid=[1] * 4), "one to three"),
    "a circle": (contract(block=["resident"]), "depends on itself"),
    "a field outside its parameter": (field_outside, "outside its parameter"),
    "a row that many aliases share": (shared_by_many_aliases, "the weight of the contracts"),
    "types that multiply the paths": (doubling_fields, "the weight of the contracts"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_an_invalid_contract_is_refused_by_a_lookup_and_by_verify(name):
    edit, reason = HOSTILE[name]
    for read in (lambda archive: find_kernel(archive, "k0"), PackageFile.verify):
        with pytest.raises(PackageError) as caught:
            read(PackageFile(edited(edit)))
        assert reason in str(caught.value)


def test_one_at_the_limits_is_read():
    (read,) = PackageFile(edited(requires(nested(32), ["min", *[1] * 255]))).images()
    assert len(read.kernels[0].aliases[0].contract.requires) == 2


def test_the_verify_command_says_what_is_wrong(tmp_path):
    invalid = package(holding("sm_90", replace(CONTRACT, block=("threads",))))
    result = run_cli("verify", saved(tmp_path / "k.cudaaot", invalid))
    assert result.returncode == 1
    assert 'the contract of k is invalid at block: "threads" is no parameter' in " ".join(result.stderr.split())


def test_the_weight_of_all_files_counts_in_the_reader_and_the_writer(monkeypatch):
    written = [image("sm_90", kernel("k", *TYPES, aliases=(Alias("k", contract=CONTRACT),)), source=n) for n in "ab"]
    data = package(*written)
    one = contracts.weight(json.loads(unzipped(data)["metadata/0.json"]))
    monkeypatch.setattr("cudaaot.package.layout.max_contract_weight", lambda _: 2 * one - 1)
    archive = PackageFile(data)
    assert archive.metadata(1) == archive.metadata(1) == (written[1][0],)
    with pytest.raises(PackageError, match="the weight of the contracts"):
        archive.metadata(0)
    with pytest.raises(BuildError, match="the weight of the contracts"):
        package(*written)


def test_a_contract_is_checked_once_for_each_signature(monkeypatch):
    checked = []
    monkeypatch.setattr(contracts, "check_contract", lambda contract, _: checked.append(contract))
    PackageFile(package(holding("sm_80", *[CONTRACT] * 50), holding("sm_90", CONTRACT))).images()
    assert checked == [CONTRACT]


@pytest.mark.slow
def test_an_edited_contract_is_refused_or_valid():
    rng, accepted = random.Random(2), 0
    for _ in range(400):
        try:
            READERS["contract"](rng.randbytes(rng.choice([5, 5, 10, 20])))
            accepted += 1
        except PackageError as error:
            assert len(str(error)) < 400 and "\n" not in str(error)
    assert 20 < accepted < 380


def test_a_parameter_of_which_only_the_size_is_known_is_no_integer():
    by_path = members_by_path([Param("arg0", untyped(4), 0, 4)])
    with pytest.raises(Misfit, match='only the size of "arg0" is recorded'):
        check_contract(Contract(grid=("arg0",)), by_path)
