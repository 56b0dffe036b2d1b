from pathlib import Path

import pytest

import cudaaot


@pytest.fixture(scope="session")
def odd_names(tmp_path_factory):
    """The package of project/."""
    output = tmp_path_factory.mktemp("odd") / "odd-names.cudaaot"
    return cudaaot.build(Path(__file__).with_name("project"), output=output).package
