from pathlib import Path

import pytest

import cudaaot
from tests.export.native.programs import build_witness


@pytest.fixture(scope="session")
def witness(tmp_path_factory):
    """The folder of a libcuda.so.1."""
    return build_witness(tmp_path_factory.mktemp("witness"))


@pytest.fixture(scope="session")
def every(tmp_path_factory):
    """The package of project/, which has every kind of parameter and of rule."""
    output = tmp_path_factory.mktemp("every") / "every.cudaaot"
    return cudaaot.build(Path(__file__).with_name("project"), output=output).package
