"""C and Python give the same launches and refusals for what real libraries pass, and C takes most of the launches."""

import contextlib
import dataclasses
import gc
import os
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cuda
from drawing import Draw, MapToMake, with_maps
from paths import Tally
from projects import ROOT
from standin import producers
from standin.producers import CuPyStream, DLPackArray, Tensor

import cudaaot
from cudaaot.contract import OPERATORS, ArrayRule, Contract, Operation, spell
from cudaaot.runtime.launch import fast_path
from cudaaot.runtime.launch.members import Members
from cudaaot.runtime.memory.torch_tensors import TensorAlias

EXAMPLES = int(os.environ.get("EXAMPLES", 300))
Size = type("Size", (tuple,), {})


@pytest.fixture
def draw(stream, frameworks, request):
    frameworks.update({("torch", 0): CuPyStream(), ("cupy", 0): CuPyStream()})
    return Draw(request.node.name, stream)


@contextlib.contextmanager
def foreign_capture(handle):
    cuda.cuStreamBeginCapture(handle, cuda.CUstreamCaptureMode(2))
    yield
    cuda.cuGraphDestroy(cuda.cuStreamEndCapture(handle)[1])


def compare(tally, draw, kernel, arguments, keywords):
    """On a drawn stream, which may be capturing. In a capture of ours, both must also leave the same record."""
    stream = draw.choice([draw.stream, draw.stream, 0, "current" if draw.kinds != ["buffer"] else draw.stream.handle])
    scope = contextlib.nullcontext()
    if stream is draw.stream and draw.random() < 0.5:
        scope = stream.capture()
    elif stream == "current" and draw.random() < 0.5:
        scope = foreign_capture(sys.modules["torch"].cuda.current_stream(0).handle)

    def launch(in_python):
        call = kernel._launch if in_python else kernel
        call(*with_maps(arguments, in_python), **keywords, stream=stream)

    with scope as graph:
        outcome = tally.compare(partial(launch, True), partial(launch, False))
    if graph and graph.launches:
        first, second = (
            (
                each.node,
                each.kernel,
                each.config,
                each.resources,
                [type(owner) for owner in each.owners if is_array(owner)],
            )
            for each in graph._parts()[1].launches
        )
        assert first == second
    return outcome


def is_array(owner):
    return isinstance(owner, TensorAlias) or (type(owner) is tuple and owner and isinstance(owner[0], DLPackArray))


@pytest.mark.parametrize("name", ["deep", "many", "either", "tiled", "stores", "right", "left", "strided", "held"])
def test_any_arguments(driver, library, draw, name):
    kernel, tally = library.kernel(name), Tally(driver)
    params = kernel._load(0).info.params
    driver.expect([param.size for param in params])
    examples = EXAMPLES // 10 if name == "many" else EXAMPLES
    for _ in range(examples):
        draw.begin(0.01 if name == "deep" else 0.06)
        grid = draw.choice(
            [1, np.int64(2), [2, 1], Size((4, 2)), 0 if draw.fault() else 3, 5000 if draw.fault() else 8]
        )
        keywords = {"grid": grid, "block": draw.choice([64, (np.int32(8), 8)]), "cooperative": draw.random() < 0.2}
        compare(tally, draw, kernel, [draw.value(param.type) for param in params], keywords)
    tally.require(valid=examples // 3, refused=examples // 20)


def maybe(draw, value):
    """An integer that a contract can fill in."""
    return value + 1 if draw.fault() else draw.choice([..., ..., value])


def test_a_choice_under_a_contract(driver, library, draw):
    tally, chosen = Tally(driver), set()
    driver.expect([8, 8, 8, 8, 4, 4, 4])
    for _ in range(3 * EXAMPLES):
        draw.begin(0.03)
        dtype, rows, d = draw.choice(["float32", "float16"]), draw.choice([0, 1, 3, 8]), draw.choice([4, 6, 64, 130])
        stride = d + draw.choice([0, 0, 2, 4])
        x = draw.array(dtype, (rows, d), (stride, 1) if stride > d else None)
        w, bias = (draw.array(dtype, (d + draw.choice([0, 3]) - draw.fault(),)) for _ in range(2))
        arguments = [
            x,
            w,
            draw.choice([bias, None]),
            draw.array(dtype, (rows, d)),
            maybe(draw, d),
            maybe(draw, stride),
            0.1,
        ]
        keywords = draw.choice([{}, {}, {"grid": rows + draw.fault()}, {"block": None, "dependent": True}])
        outcome = compare(tally, draw, library.kernel("rmsnorm", T=np.dtype(dtype), VEC=(4, 1)), arguments, keywords)
        chosen |= {call[4] for call in outcome if isinstance(call, tuple)}
    tally.require(valid=EXAMPLES, refused=EXAMPLES // 3)
    assert len({symbol for symbol in chosen if "rmsnorm" in symbol}) == 4


def test_a_struct_under_a_contract(driver, library, draw):
    tally, kernel = Tally(driver), library.kernel("shift")
    driver.expect([kernel.info().params[0].size])
    for _ in range(2 * EXAMPLES):
        draw.begin(0.03)
        lead, columns = (
            draw.choice([(), (3,), (2, 3), (0, 2), (200, 200) if draw.fault() else (1,)]),
            draw.choice([1, 8]),
        )
        rows, pitch = int(np.prod(lead)), columns + draw.choice([0, 5])
        inner = {"out": draw.array("float32", (rows, columns), (pitch, 1)), "pitch": maybe(draw, pitch)}
        fields = {
            "x": draw.array("float32", (*lead, columns)),
            "bias": draw.choice([None, draw.array("float32", (columns,))]),
            "rows": maybe(draw, rows),
            "size": draw.choice(
                [(maybe(draw, columns), 2), cudaaot.zeroed(y=1), bytes(8) if draw.fault() else [..., 0]]
            ),
            "inner": draw.choice([inner, tuple(inner.values()), cudaaot.zeroed(out=inner["out"])]),
            "scale": draw.choice([0, ...]) if draw.fault() else 2,
        }
        partly = cudaaot.zeroed({name: value for name, value in fields.items() if name != "rows" and not draw.fault()})
        compare(tally, draw, kernel, [draw.choice([fields, tuple(fields.values()), partly])], {"block": 32})
    tally.require(valid=EXAMPLES, refused=EXAMPLES // 5)


def test_maps_and_occupancy_under_a_contract(driver, library, draw):
    tally = Tally(driver)
    for _ in range(EXAMPLES):
        draw.begin(0.05)
        columns, n = draw.choice([4, 8, 64, 3 if draw.fault() else 16]), draw.choice([0, 5, 130, 133, 1 << 20])
        matrix = draw.array("float32", (9, columns))
        given = MapToMake(matrix, (8 + draw.fault(), min(columns, 16)), {})
        arguments = [draw.choice([matrix, given]), maybe(draw, columns), draw.array("float32", (128,))]
        driver.expect([128, 4, 8])
        compare(tally, draw, library.kernel("first_tile"), arguments, {})
        keywords = {"cluster": draw.choice([1, 2]), "cooperative": draw.random() < 0.5} if draw.fault() else {}
        driver.expect([8, 4])
        compare(tally, draw, library.kernel("spread"), [Tensor(draw.memory.pointer, "int32", (n,)), ...], keywords)
    tally.require(valid=EXAMPLES, refused=EXAMPLES // 10)


def put_under(kernel, contract):
    loaded = kernel._load(0)
    loaded = kernel._loaded[0] = loaded._replace(members=Members(contract, loaded.info.params))
    kernel._fast_paths[0] = fast_path.for_kernel(loaded)


def test_any_rules_for_arrays(driver, library, draw):
    tally, kernel = Tally(driver), library.kernel("arrays")
    driver.expect([8, 8, 8, 4, 1, 8])
    for _ in range(EXAMPLES):
        sizes = {"m": draw.choice([0, 1, 4]), "n": draw.choice([1, 8, 8, 300]), "k": draw.choice([4, 8])}
        axes = draw.sample(list(sizes), draw.randint(0, 3))
        starred = draw.randrange(len(axes)) if axes and draw.random() < 0.3 else None
        first = ArrayRule("x", shape=tuple(axes), starred=starred)
        y = ArrayRule("y", length=draw.choice([3, "n", Operation("*", ("m", "k"))]), optional=draw.random() < 0.5)
        y = dataclasses.replace(y, dtype=draw.choice([None, "float16"]), align=draw.choice([None, "k"]))
        z = ArrayRule("z", strides=(draw.choice(["k", 4]), 1), length=draw.choice([None, "m"]), written=False)
        z = dataclasses.replace(z, optional=draw.random() < 0.5)
        put_under(kernel, Contract((first, y, z), grid=(1,), block=(1,)))
        for _ in range(3):
            draw.begin(0.08)
            shape = [length for at, name in enumerate(axes) for length in (sizes[name], 1)[: 1 + (at == starred)]]
            arrays = [draw.array("float32", shape), draw.array("float16", (2, 150))]
            arrays += [draw.array("float32", (4, 4), (sizes["k"] if z.strides[0] == "k" else 4, 1))]
            arrays[2] = None if z.optional and draw.random() < 0.3 else arrays[2]
            integers = [
                maybe(draw, size) if name in (*axes, *z.strides) or draw.fault() else size
                for name, size in sizes.items()
            ]
            compare(tally, draw, kernel, [*arrays, *integers[:2], 1 << 63 if draw.fault() else integers[2]], {})
    tally.require(valid=EXAMPLES, refused=EXAMPLES // 2)


def test_an_optional_array_gives_its_strides(driver, library, stream, frameworks):
    kernel, z = library.kernel("arrays"), Tensor(4096, shape=(2, 4), strides=(12, 1))
    put_under(kernel, Contract((ArrayRule("z", strides=("m", 1), optional=True),), grid=(1,), block=(1,)))
    driver.expect([8, 8, 8, 4])
    for launch in (kernel._launch, kernel):
        launch(None, None, z, ..., 0, 0, stream=stream)
        launch(None, None, None, ..., 0, 0, stream=stream)
        assert [each.parameters[3][0] for each in driver.launches()] == [12, 0]


def test_nothing_leaks(driver, library, stream, frameworks):
    frameworks.update({("torch", 0): CuPyStream(), ("cupy", 0): CuPyStream()})

    def blocks_after_launching():
        draw, tally = Draw(0, stream), Tally(driver)
        for name in ("deep", "tiled", "held", "first_tile") * 100:
            kernel = library.kernel(name)
            draw.begin(0.02)
            arguments = [draw.value(param.type) for param in kernel._load(0).info.params]
            compare(tally, draw, kernel, arguments, {"grid": 1, "block": 1})
        del draw, arguments
        for _ in range(3):  # a freed graph lets go of buffers, which are then freed in their turn
            gc.collect()
            stream.synchronize()
        sys._clear_type_cache()  # it keeps up to 4,096 attribute names alive
        return sys.getallocatedblocks(), driver.count("memory"), len(producers._aliases)

    blocks_after_launching()
    (blocks, *others), (later_blocks, *later_others) = blocks_after_launching(), blocks_after_launching()
    assert later_blocks - blocks < 40
    assert later_others == others


class Int64(int):
    """Python's own integer, which raises where a result does not fit."""

    def __new__(cls, number):
        if not isinstance(number, int) or not -(1 << 63) <= number < 1 << 63:  # a negative exponent gives a float
            raise OverflowError
        return super().__new__(cls, number)


def by_python(expression, names):
    """Python evaluates its text, with each step's result held to 64 bits."""

    def text(part):
        if not isinstance(part, Operation):
            return f"({part})"
        if part.operator == "**":
            return f"Int64(power({', '.join(map(text, part.operands))}))"
        return f"Int64({spell(Operation(part.operator, tuple(map(text, part.operands))))})"

    def power(a, b):
        return a**b if abs(a) < 2 or b < 100 else 1 << 64

    functions = {"cdiv": lambda a, b: -(-a // b), "round_up": lambda a, b: -(-a // b) * b, "power": power}
    try:
        return int(eval(text(expression), {"Int64": Int64, **functions, **names}))
    except (OverflowError, ZeroDivisionError):
        return None


def test_both_evaluators_give_pythons_integers(driver, library, draw):
    kernel, counts = library.kernel("numbers"), {"defined": 0, "undefined": 0}
    edges = [sign * (1 << bits) + step for sign in (1, -1) for bits in (31, 32, 62) for step in (-1, 0, 1)]
    operators = [operator for operator in OPERATORS if operator != "is None"]

    def number():
        return draw.choice([*edges, -(1 << 63), (1 << 63) - 1, 63, 64]) if draw.random() < 0.3 else draw.randint(-7, 7)

    def tree(depth):
        if not depth:
            return draw.choice(["a", "b", "c", number()])
        operator = draw.choice([*operators, "//", "%", "**", "*", "cdiv", "round_up"])
        count = OPERATORS[operator] or draw.randint(2, 4)
        return Operation(operator, tuple(tree(draw.randrange(depth)) for _ in range(count)))

    def accepts(launch, *arguments):
        with contextlib.suppress(cudaaot.ArgumentError):
            launch(*arguments, stream=draw.stream)
        return len(driver.launches())

    in_python = kernel._launch
    kernel._launch = lambda *arguments, **keywords: None  # so that only C can launch
    for _ in range(2 * EXAMPLES):
        expression = tree(draw.randint(1, 4))
        is_expected = Operation("==", (expression, "expected"))
        put_under(kernel, Contract(requires=(is_expected,), grid=(1,), block=(1,)))
        examples = [{"a": number(), "b": number(), "c": number()} for _ in range(4)]
        values = [by_python(expression, names) for names in examples]
        for names, value in zip(examples, values, strict=True):
            for launch in (kernel, in_python) if value is not None else ():
                assert accepts(launch, *names.values(), value), (spell(expression), names)
                assert not accepts(launch, *names.values(), value ^ 1), (spell(expression), names)
        put_under(kernel, Contract(requires=(Operation("or", (is_expected, 1)),), grid=(1,), block=(1,)))
        for names, value in zip(examples, values, strict=True):
            counts["undefined" if value is None else "defined"] += 1
            for launch in (kernel, in_python):
                assert accepts(launch, *names.values(), 0) == (value is not None), (spell(expression), names)
    assert min(counts.values()) > EXAMPLES


@pytest.mark.slow
def test_the_launcher_is_clean_under_the_sanitizers(tmp_path, needs_child):
    if needs_child:
        pytest.skip("runs in a child process, since this machine has a real driver")
    launcher, sources = tmp_path / "_launcher.so", (ROOT / "src/cudaaot/runtime/c").glob("*/*.c")
    flags = ["-std=gnu11", "-O1", "-g", "-shared", "-fPIC", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror", f"-I{sysconfig.get_paths()['include']}"]
    subprocess.run(["gcc", *flags, *sources, "-lm", "-o", launcher], check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    start = f"""if True:
        import importlib.util, os, sys, pytest
        spec = importlib.util.spec_from_file_location("cudaaot.runtime._launcher", {str(launcher)!r})
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        del os.environ["LD_PRELOAD"]  # the compilers' workers do without it
        from cudaaot.runtime import extension
        assert extension.native is sys.modules[spec.name]
        sys.exit(pytest.main(["-q", "-x", "--capture=sys", "-m", "not slow", {str(Path(__file__).parent)!r}]))
    """
    environment = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    environment["EXAMPLES"] = "150"
    child = subprocess.run([sys.executable, "-c", start], capture_output=True, text=True, env=os.environ | environment)
    assert child.returncode == 0, child.stdout[-3000:] + child.stderr[-6000:]
