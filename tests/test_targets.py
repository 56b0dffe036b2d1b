import pytest

from cudaaot.errors import TargetError
from cudaaot.targets import Target


@pytest.mark.parametrize("text", ["90", 90, "9.0", 9.0, "SM_90", "sm90", "sm_90", " sm-90 "])
def test_every_spelling_of_an_sm(text):
    assert str(Target.parse(text)) == "sm_90"


@pytest.mark.parametrize(
    ("text", "target"), [("9.0a", "sm_90a"), ("10.0f", "sm_100f"), ("12.1", "sm_121"), ("compute_90a", "compute_90a")]
)
def test_suffixes_and_ptx(text, target):
    assert str(Target.parse(text)) == target


@pytest.mark.parametrize("text", ["", "9", "hopper", "sm_90b", "9.10", "sm_1000", "sm_090", True])
def test_what_names_no_sm_is_refused_with_examples(text):
    with pytest.raises(TargetError, match='like "sm_90"'):
        Target.parse(text)


@pytest.mark.parametrize(
    ("target", "gpus"),
    [
        ("sm_80", [80, 86, 89]),
        ("sm_86", [86, 89]),
        ("sm_87", [87]),
        ("sm_90a", [90]),
        ("sm_100a", [100]),
        ("sm_100f", [100, 103]),
        ("sm_120f", [120, 121]),
        ("compute_90", [90, 100, 103, 110, 120, 121]),
        ("compute_90a", [90]),
        ("compute_100f", [100, 103]),
    ],
)
def test_which_gpus_run_a_target(target, gpus):
    every = [75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121]
    assert [sm for sm in every if Target.parse(target).runs_on(sm)] == gpus
