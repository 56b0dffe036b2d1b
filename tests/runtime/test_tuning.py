import json
from contextlib import contextmanager

import pytest
import standin

import cudaaot


@pytest.fixture
def bind(driver):
    """Makes work that takes each variant's microseconds in `bind.times`, and notes the variants that were bound."""

    def bind(kernel):
        bind.seen.append(kernel)
        return lambda stream: driver.set("elapsed_us", bind.times[kernel.variant["FACTOR"]])

    bind.times, bind.seen = {"2": 30, "3": 20}, []
    yield bind
    driver.set("elapsed_us", 1500)


@pytest.fixture
def variants(package):
    return package.kernels("scaled", T="int")


@pytest.fixture(autouse=True)
def replays_take_the_time_of_their_work(driver, monkeypatch):
    """The stand-in has one clock reading for all work, so a replay sets it to the sum of what was captured."""
    capture, set_value = cudaaot.Stream.capture, driver.set
    totals = []

    def add_up(name, value):
        if name == "elapsed_us" and totals:
            totals[-1] += value
        set_value(name, value)

    @contextmanager
    def timed_capture(stream, mode="global"):
        totals.append(0)
        with capture(stream, mode) as graph:
            yield graph
        total = totals.pop()
        graph.launch = lambda stream: set_value("elapsed_us", total)

    monkeypatch.setattr(driver, "set", add_up)
    monkeypatch.setattr(cudaaot.Stream, "capture", timed_capture)


@pytest.mark.parametrize(
    ("times", "fastest"),
    [({"2": 30, "3": 20}, "3"), ({"2": 1, "3": 2}, "2"), ({"2": 600, "3": 490}, "3"), ({"2": 5000, "3": 9000}, "2")],
)
def test_the_variant_with_the_least_time_for_one_run_wins(variants, bind, stream, times, fastest):
    bind.times = times
    assert cudaaot.tune(variants, bind, stream=stream).variant["FACTOR"] == fastest


def test_saved_choices_are_used_without_running_anything(variants, bind, stream, driver):
    choices = {}
    best = cudaaot.tune(variants, bind, stream=stream, choices=choices, key="n=4")
    assert choices == {f"{stream.device.name} | scaled | n=4": "scaled<int> (FACTOR=3, T=int)"}

    bind.seen.clear()
    driver.calls()
    saved = json.loads(json.dumps(choices))
    assert cudaaot.tune(variants, bind, stream=stream, choices=saved, key="n=4") is best
    assert not bind.seen
    assert not driver.calls("cuEventRecord", "cuStreamCreateWithPriority", "cuLibraryLoadData")


def test_a_choice_holds_for_one_key_and_one_kind_of_gpu(variants, bind, stream):
    choices = {"Another GPU | scaled | small": "scaled<int> (FACTOR=2, T=int)"}
    assert cudaaot.tune(variants, bind, stream=stream, choices=choices, key="small").variant["FACTOR"] == "3"
    bind.times = {"2": 10, "3": 20}
    assert cudaaot.tune(variants, bind, stream=stream, choices=choices, key="large").variant["FACTOR"] == "2"
    assert len(choices) == 3


@pytest.mark.parametrize("stale", ["scaled<int> (FACTOR=7, T=int)", None, ["no", "text"]])
def test_a_choice_that_names_no_variant_is_made_again(variants, bind, stream, stale):
    choices = {f"{stream.device.name} | scaled | ": stale}
    cudaaot.tune(variants, bind, stream=stream, choices=choices)
    assert list(choices.values()) == ["scaled<int> (FACTOR=3, T=int)"]


def test_variants_that_refuse_their_launch_are_passed_over(variants, bind, stream):
    def too_much_for_the_faster(kernel):
        kernel.bind(None, grid=1, block=1, shared_bytes=1 << 30 if kernel.variant["FACTOR"] == "3" else 0)
        return bind(kernel)

    assert cudaaot.tune(variants, too_much_for_the_faster, stream=stream).variant["FACTOR"] == "2"


def test_variants_with_no_image_for_the_gpu_are_passed_over(package, variants):
    saxpy = package.kernel("saxpy")
    with cudaaot.Stream(standin.SM_80) as stream:
        assert cudaaot.tune([*variants, saxpy], lambda kernel: lambda stream: None, stream=stream) is saxpy
        with pytest.raises(cudaaot.NoImageError, match="sm_90"):
            cudaaot.tune(variants, lambda kernel: lambda stream: None, stream=stream)


def test_when_all_refuse_the_first_refusal_is_raised_and_nothing_is_noted(variants, stream):
    choices = {}
    with pytest.raises(cudaaot.ArgumentError, match=r"argument 1 \(int\* data\)"):
        cudaaot.tune(variants, lambda kernel: kernel.bind(1.5, grid=1, block=1), stream=stream, choices=choices)
    assert not choices


def test_trials_wait_for_the_callers_stream(variants, stream, driver):
    cudaaot.tune(variants, lambda kernel: kernel.bind(None, grid=1, block=1), stream=stream)
    assert driver.calls("cuStreamWaitEvent", "cuLaunchKernel")[0][0] == "cuStreamWaitEvent"


def test_only_a_saved_choice_can_be_had_in_a_capture(variants, bind, stream):
    choices = {}
    best = cudaaot.tune(variants, bind, stream=stream, choices=choices)
    with stream.capture():
        assert cudaaot.tune(variants, bind, stream=stream, choices=choices) is best
        with pytest.raises(cudaaot.StateError, match="cannot tune while the stream is capturing"):
            cudaaot.tune(variants, bind, stream=stream)


def test_mistakes_are_named(variants, bind, stream):
    for wrong in ([], variants[0], "scaled"):
        with pytest.raises(cudaaot.ArgumentError, match="needs one or more kernels"):
            cudaaot.tune(wrong, bind, stream=stream)
    with pytest.raises(cudaaot.ArgumentError, match="choices needs a dict"):
        cudaaot.tune(variants, bind, stream=stream, choices="choices.json")
    with pytest.raises(cudaaot.ArgumentError, match="bind must return a launch"):
        cudaaot.tune(variants, lambda kernel: None, stream=stream)
