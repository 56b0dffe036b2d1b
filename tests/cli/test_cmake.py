"""A CMake project that builds its kernels with `cudaaot_add_library`, and runs them on the stand-in driver."""

import re
import time

import pytest
import standin
from building import program
from installs import new_environment, pip_install, release, run
from projects import manifest, run_cli, write_project

pytestmark = pytest.mark.slow

GENERATORS = {"Ninja": "ninja", "Unix Makefiles": "make"}
START = "cmake_minimum_required(VERSION 3.20)\nproject(app {})\nfind_package(cudaaot REQUIRED)\n"
# It prints the symbol and the parameter that the driver was given.
MAIN = """
    #include <dlfcn.h>
    #include <stdio.h>
    #include "{name}.h"
    int main(void) {{
        {name}_launch launch = {{{{1, 1, 1}}, {{1, 1, 1}}}};
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        *(int *)dlsym(driver, "standin_parameter_sizes") = sizeof(value_type);
        if ({name}_put(&launch, 7)) return puts({name}_error()), 1;
        puts(((const char *(*)(void))dlsym(driver, "standin_take_log"))());
    }}
"""
PROJECT = {
    "CMakeLists.txt": START.format("C CXX")
    + """
        set(CMAKE_C_VISIBILITY_PRESET hidden)
        add_subdirectory("my kernels")
        cudaaot_add_library(second SHARED MANIFEST second TARGETS sm_90)
        add_executable(in_c main.c)
        target_link_libraries(in_c PRIVATE first)
        add_executable(in_cxx main.cpp)
        target_link_libraries(in_cxx PRIVATE first second)
        add_library(plugin SHARED main.c)
        target_link_libraries(plugin PRIVATE first)
    """,
    "main.c": "typedef int value_type;" + MAIN.format(name="demo"),
    "main.cpp": '#include "demo.h"\ntypedef short value_type;' + MAIN.format(name="odd_name"),
    "my kernels/CMakeLists.txt": "cudaaot_add_library(first MANIFEST cudaaot.toml)",
    "my kernels/cudaaot.toml": manifest('sources = "cuda/*.cu"\ninclude = "some headers"'),
    "my kernels/cuda/k.cu": '#include "value.h"\n__global__ void put(Value) {}',
    "my kernels/some headers/value.h": '#include "old.h"\ntypedef int Value;',
    "my kernels/some headers/old.h": "",
    "second/cudaaot.toml": manifest(build="").replace('"demo"', '"odd-name"'),
    "second/k.cu": "__global__ void put(short) {}",
}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return standin.build(tmp_path_factory.mktemp("standin")).parent


@pytest.fixture(scope="module")
def cmake_dir(tmp_path_factory):
    return run_cli("--cmake-dir", env={"XDG_DATA_HOME": str(tmp_path_factory.mktemp("my data"))}).stdout.strip()


def configure(folder, files, cmake_dir, generator="Ninja", **options):
    write_project(folder / "my app", files)
    settings = [f"-Dcudaaot_DIR={cmake_dir}", f"-DCMAKE_MAKE_PROGRAM={program(GENERATORS[generator])}"]
    return run(
        program("cmake"), "-G", generator, "-S", folder / "my app", "-B", folder / "my build", *settings, **options
    )


def steps(folder, edits=(), **options):
    """What a build does after these edits: the libraries whose kernels it builds, and the files that it compiles."""
    time.sleep(0.02)  # beyond the file system's clock tick
    write_project(folder / "my app", dict(edits))
    output = run(program("cmake"), "--build", folder / "my build", **options).stdout
    return {"".join(found) for found in re.findall(r"Building (?:the kernels of (\w+)|\w+ object .*/(.*)\.o)", output)}


def launched(folder, name, driver):
    log = run(folder / "my build" / name, env={"LD_LIBRARY_PATH": driver}).stdout
    return re.search(r"symbol=(\w+)", log)[1], re.search(r"parameters=(\w+)", log)[1]


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_project_runs_and_is_built_again_only_as_far_as_it_changed(tmp_path, cmake_dir, driver, generator):
    configure(tmp_path, PROJECT, cmake_dir, generator)
    assert steps(tmp_path) == {"first", "second", "demo.c", "odd_name.c", "main.c", "main.cpp"}
    assert launched(tmp_path, "in_c", driver) == ("_Z3puti", "07000000")
    assert launched(tmp_path, "in_cxx", driver) == ("_Z3puts", "0700")
    assert steps(tmp_path) == set()

    whole = {"first", "demo.c", "main.c", "main.cpp"}
    (tmp_path / "my app/my kernels/some headers/old.h").unlink()
    assert steps(tmp_path, {"my kernels/some headers/value.h": "typedef unsigned Value;"}) == whole
    assert launched(tmp_path, "in_c", driver)[0] == "_Z3putj"
    assert steps(tmp_path) == set()

    for edit, expected in [
        ({"my kernels/cuda/new.cu": "__global__ void added() {}"}, whole),
        ({"my kernels/cuda/notes.txt": ""}, {"first"}),
        ({"second/cudaaot.toml": PROJECT["second/cudaaot.toml"] + 'options = "-G"'}, {"second", "odd_name.c"}),
    ]:
        assert [steps(tmp_path, edit), steps(tmp_path)] == [expected, set()]


def test_a_wrong_call_or_manifest_fails_the_configure_step(tmp_path, cmake_dir):
    for call, words in [("k k.toml", "write cudaaot_add_library(k"), ("k MANIFEST k.toml", "k.toml does not exist")]:
        files = {"CMakeLists.txt": START.format("NONE") + f"cudaaot_add_library({call})"}
        assert words in " ".join(configure(tmp_path, files, cmake_dir, status=1).stderr.split())


def test_an_installed_wheel_builds_generated_sources_for_a_cxx_project(tmp_path, tmp_path_factory, driver):
    """Its environment is not on the PATH, and another cudaaot comes first for Python."""
    bin_ = new_environment(tmp_path / "env")
    pip_install(
        *release(tmp_path_factory.getbasetemp()).glob("dist/*.whl"), python=bin_ / "python", env={"PYTHONPATH": ""}
    )
    cmake_dir = run(bin_ / "cudaaot", "--cmake-dir", env={"PYTHONPATH": ""}).stdout.strip()
    assert cmake_dir.startswith(str(tmp_path / "env"))
    write_project(tmp_path, {"other/cudaaot/__init__.py": "raise SystemExit('the other cudaaot')"})
    env = {"PYTHONPATH": tmp_path / "other"}
    files = {
        "CMakeLists.txt": START.format("CXX")
        + """
            add_custom_command(OUTPUT k.cu COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/k.in k.cu DEPENDS k.in)
            cudaaot_add_library(kernels MANIFEST . DEPENDS ${CMAKE_BINARY_DIR}/k.cu)
            add_executable(app main.cpp)
            target_link_libraries(app kernels)
        """,
        "cudaaot.toml": manifest('sources = "../my build/k.cu"'),
        "k.in": "__global__ void put(int) {}",
        "main.cpp": PROJECT["main.c"],
    }
    configure(tmp_path, files, cmake_dir, env=env)
    steps(tmp_path, env=env)
    assert launched(tmp_path, "app", driver) == ("_Z3puti", "07000000")
