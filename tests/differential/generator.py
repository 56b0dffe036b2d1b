"""From a seed to a project on disk."""

from random import Random

from .declarations import Declarations
from .directives import HEADERS, MACROS, Directives
from .project import PACKAGE, Folder, Project

# The share of projects that may use each feature. One that used them all would qualify for no shortcut, and
# would always go to nvcc.
FEATURES = {
    "comments": 0.5,
    "continuations": 0.3,
    "digraphs": 0.05,
    "awkward literals": 0.3,
    "dot dot": 0.5,
    "links": 0.3,
    "shadows": 0.5,
    "absolute includes": 0.35,
    "computed includes": 0.5,
    "include_next": 0.1,
    "has_include": 0.4,
    "has_include by macro": 0.4,
    "pasting": 0.2,
    "indirect conditions": 0.5,
    "named in manifest": 0.6,
    "tile in conditions": 0.5,
    "cuda macros": 0.2,
    "arch macros": 0.5,
    "debug macro": 0.1,
    "host macros": 0.1,
    "directives in kernels": 0.5,
    "assert": 0.15,
    "cmath": 0.15,
    "standard constants": 0.15,
    "library names": 0.2,
    "bit-fields": 0.2,
    "alignment": 0.3,
    "packing": 0.15,
    "templates": 0.3,
    "macro options": 0.2,
    "pre-include": 0.1,
    "device debug": 0.08,
    "heavy header": 0.12,
    "host code": 0.3,
    "plain kernels": 0.25,
    "telling bodies": 0.4,
}
OPTIONS = [["-std=c++20"], ["--use_fast_math"], ["-lineinfo"], ["-DNDEBUG"], ["--expt-relaxed-constexpr"]]

# Each includes enough files to be precompiled. The first is the quicker by far.
_HEAVY_HEADERS = ["<cuda/std/concepts>"] * 7 + ["<cooperative_groups.h>"]
_FOLDERS = [
    ("project/include", ["relative", "relative", "absolute", "-I"]),
    ("project/vendor/include", ["relative", "-isystem"]),
    ("shared/include", ["relative", "absolute"]),
    ("first/include", ["absolute"]),
    ("second/include", ["absolute"]),
    (f"site/{PACKAGE}/include", ["package"]),
]


def generate(seed, root, *, small=False):
    """Write a project in `root`, and return its grammar, which can write more. A small one has one or two images."""
    random = Random(f"{seed} {small}")
    features = {feature for feature, share in FEATURES.items() if random.random() < share}
    heavy = "heavy header" in features and not small
    shapes = [(1, 1), (1, 1), (2, 1), (1, 2)] if small else [(1, 1), (2, 1), (2, 1), (3, 1), (1, 2), (1, 3), (2, 2)]
    targets, variants = (1, 3) if heavy else random.choice(shapes)
    project = Project(
        root.resolve(),
        source=random.choice(["main.cu", "src/main.cu"]),
        targets=random.sample(possible_targets(features), targets),
        tiles=random.sample(range(1000, 10000), variants),
    )
    (project.folder / project.source).parent.mkdir(parents=True)
    directives = Directives(random, features, project)
    _add_include_folders(directives)
    _add_options(directives)
    source = Declarations(directives).source(random.choice(_HEAVY_HEADERS) if heavy else None)
    (project.folder / project.source).write_text(source, "utf-8")
    project.write_manifest()
    return directives


def possible_targets(features):
    """With -G for sm_100 and later, NVRTC 13.0 orders variables differently in each run, so no two builds are equal."""
    return ["sm_75", "sm_80", "sm_86", "sm_90", "sm_90a", *([] if "device debug" in features else ["sm_100", "sm_120"])]


def _add_include_folders(directives):
    random, project = directives.random, directives.project
    for name, spellings in random.sample(_FOLDERS, random.randint(1, 4)):
        folder = Folder(project.root / name, random.choice(spellings))
        folder.path.parent.mkdir(parents=True, exist_ok=True)
        if folder.spelling == "package":
            (folder.path.parent / "__init__.py").touch()
        if directives.chance("links", 0.2):
            folder.path.symlink_to(directives.new_folder())
        else:
            folder.path.mkdir()
        project.include.append(folder)


def _add_options(directives):
    random, project, number = directives.random, directives.project, directives.number
    first, second, third, *others = random.sample(MACROS, 6)
    project.defines |= {macro: random.choice([number(), number(), True, False]) for macro in others}
    project.options += [option for option in OPTIONS if random.random() < 0.08]
    if "device debug" in directives.features:
        project.options.append(["-G"])
    if "macro options" in directives.features:
        forms = [
            [f"-D{first}={number()},{second}={number()}"],
            ["-D", f"{first}={number()}"],
            [f"--define-macro={first}"],
            [f"-U{first}"],
        ]
        project.options.append(random.choice(forms))
        if random.random() < 0.5:
            project.options.append(random.choice([["-Xcompiler", f"-D{third}={number()}"], [f"-Xcompiler=-D{third}"]]))
    if "pre-include" in directives.features:
        (project.folder / "forced.h").write_text(directives.header(project.folder, HEADERS[0]), "utf-8")
        project.options.append(["-include", "forced.h"])
