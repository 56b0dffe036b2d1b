"""Follows docs/guide.md as a reader would, in fresh environments."""

import os
import re
import sys
from typing import NamedTuple

import pytest
import standin
from installs import GIT_IDENTITY, new_environment, release, run
from projects import ROOT
from watching import empty_cache

pytestmark = pytest.mark.slow

DEPLOYED = "on the GPU machine"


class Block(NamedTuple):
    language: str
    title: str  # a file's name, or where a command runs
    text: str


GUIDE = (ROOT / "docs/guide.md").read_text()
BLOCKS = [Block(*parts) for parts in re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', GUIDE, re.M | re.S)]


def shell(script, folder, env, status=0):
    return run("bash", "-eu", "-c", script, cwd=folder, env=env, status=status)


def activated(bin_):
    return {"PATH": f"{bin_}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    """The environment variables of the machine that builds."""
    (wheel,) = release(tmp_path_factory.getbasetemp()).glob("dist/*.whl")
    own = {"CUDAAOT_URL": wheel.as_uri(), "CUDAAOT_CACHE_DIR": empty_cache(tmp_path_factory.mktemp("cache"))}
    return activated(new_environment(tmp_path_factory.mktemp("builder"))) | own


@pytest.fixture(scope="module")
def project(builder, tmp_path_factory):
    """The reader's folder, after every step on the machine that builds."""
    steps = [
        text if language == "sh" else f"mkdir -p $(dirname {title})\ncat > {title} <<'FILE'\n{text}FILE\n"
        for language, title, text in BLOCKS
        if title != DEPLOYED
    ]
    folder = tmp_path_factory.mktemp("empty")
    output = shell("".join(steps), folder, builder).stdout
    assert "10 images (5 compiled, 5 cached)" in output
    return folder / "demo"


def deploy(project, folder, **variables):
    (commands,) = (block.text for block in BLOCKS if block.title == DEPLOYED)
    bin_ = new_environment(folder, toolkit=False)
    return shell(commands, project / "dist", {**activated(bin_), **variables}).stdout.splitlines()[-1]


def test_the_deployed_app_launches_with_no_toolkit(project, tmp_path):
    """The stand-in driver runs no kernel, so y stays zero."""
    standin.build(tmp_path)
    assert deploy(project, tmp_path / "env", LD_LIBRARY_PATH=tmp_path) == "[0. 0. 0. 0. 0.]"


@pytest.mark.gpu
def test_the_deployed_app_prints_what_the_guide_says(project, tmp_path):
    assert f"  # {deploy(project, tmp_path / 'env')}\n" in GUIDE


@pytest.mark.gpu
def test_the_pytorch_example_prints_what_the_guide_says(project):
    pytest.importorskip("torch")
    assert f"  # {run(sys.executable, 'relu6.py', cwd=project).stdout}" in GUIDE


def test_the_workflow_fails_a_pull_request_that_changes_a_signature(project, builder, tmp_path):
    yaml = pytest.importorskip("yaml")
    workflow = yaml.safe_load((project / ".github/workflows/kernels.yml").read_text())
    script = "\n".join(step["run"] for step in workflow["jobs"]["build"]["steps"] if "run" in step)
    shell("git init -b main && git add . && git commit -m Start", project, GIT_IDENTITY)

    def pull_request(name, old, new, status):
        run("git", "clone", project, tmp_path / name / "checkout")
        source = tmp_path / name / "checkout/saxpy.cu"
        source.write_text(source.read_text().replace(old, new))
        summary = tmp_path / name / "summary.md"
        runner = {"GITHUB_BASE_REF": "main", "RUNNER_TEMP": tmp_path / name, "GITHUB_STEP_SUMMARY": summary}
        shell(script, source.parent, {**builder, **runner}, status)
        return summary.read_text(), len(list(source.parent.glob("dist/demo-*.whl")))

    assert pull_request("harmless", "one element", "an element", status=0)[1] == 1
    summary, wheels = pull_request("breaking", "int n)", "long n)", status=1)
    assert "saxpy" in summary and not wheels
