"""Compiling and running C and Rust programs that use an export, on the stand-in driver."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
import standin
from installs import run

WARNINGS = ("-Wall", "-Wextra", "-pedantic", "-Werror")
COMPILERS = {"c": ("gcc", "-std=c99"), "c++": ("g++", "-std=c++11", "-x", "c++")}

_WRAPPED = ("cuLibraryLoadData", "cuLibraryGetKernel", "cuTensorMapEncodeTiled", "cuGetErrorName")
_WITNESS = Path(__file__).with_name("witness.c")

WITNESS_IN_C = """
#include <stdbool.h>
#ifdef __cplusplus
extern "C" {
#endif
void *witness_stream(int), *witness_context(int), witness_expect(const char *), witness_report(int, const char *);
void standin_fail(const char *, int, int);
int cuCtxPushCurrent(void *), cuCtxPopCurrent(void **), cuStreamBeginCapture(void *, int);
#ifdef __cplusplus
}
#endif
"""
WITNESS_IN_RUST = """
#![allow(unused)]
use std::ffi::{c_char, c_void, CString};
#[link(name = "cuda")]
extern "C" {
    fn witness_stream(device: i32) -> *mut c_void;
    fn witness_context(device: i32) -> *mut c_void;
    fn witness_expect(sizes: *const c_char);
    fn witness_report(status: i32, message: *const c_char);
    fn standin_fail(function: *const c_char, status: i32, times: i32);
    fn cuCtxPushCurrent(context: *mut c_void) -> i32;
    fn cuCtxPopCurrent(context: *mut *mut c_void) -> i32;
    fn cuStreamBeginCapture(stream: *mut c_void, mode: i32) -> i32;
}
macro_rules! report {
    ($call:expr) => {{
        let (status, message) = $call.map_or_else(|e| (e.status() as i32, e.to_string()), |()| (0, String::new()));
        let message = CString::new(message).unwrap();
        witness_report(status, message.as_ptr())
    }};
}
"""


class Report(NamedTuple):
    status: int
    message: str
    calls: list[list[str]]

    def named(self, *starts):
        return [call for call in self.calls if call[0].startswith(starts)]


def build_witness(folder, *options):
    """Make `folder/libcuda.so.1`, of the stand-in and witness.c."""
    folder.mkdir(exist_ok=True)
    home = Path(standin.__file__).parent
    renamed = [f"-D{name}=plain_{name}" for name in _WRAPPED]
    run("gcc", "-fPIC", *options, *renamed, "-c", *home.glob("*.c"), cwd=folder)
    linking = ["-shared", "-Wl,-soname,libcuda.so.1,-Bsymbolic", "-o", "libcuda.so.1", "-pthread", "-ldl"]
    run("gcc", "-fPIC", *options, f"-I{home}", _WITNESS, *folder.glob("*.o"), *linking, cwd=folder)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return folder


def compile_c(*arguments, language="c", cwd):
    """It fails for any output, even a note."""
    assert run(*COMPILERS[language], *WARNINGS, *arguments, cwd=cwd).stderr == ""


def cargo(*arguments, cwd, **environment):
    if not shutil.which("cargo"):
        pytest.skip("needs cargo")
    offline = {"CARGO_NET_OFFLINE": "true", "CARGO_TARGET_DIR": cwd / "target"}
    return run("cargo", *arguments, cwd=cwd, env=offline | environment)


def rust_program(folder, main, *crates, witness=None):
    """Build `main` beside the exported crates of `folder`."""
    dependencies = "".join(f'{crate} = {{ path = "{crate}" }}\n' for crate in crates)
    (folder / "main.rs").write_text(main)
    (folder / "Cargo.toml").write_text(
        '[package]\nname = "main"\nedition = "2021"\n[[bin]]\nname = "main"\npath = "main.rs"\n'
        f"[profile.dev]\ndebug = false\nincremental = false\n[workspace]\n[dependencies]\n{dependencies}"
    )
    cargo("build", cwd=folder, RUSTFLAGS=f"-L{witness or '.'}")
    return folder / "target/debug/main"


def reports(*command, witness, driver="13000 4 90 80 89 103", **environment):
    """Those of a program that calls witness_report. It must leave no context pushed, unless it pushed one itself."""
    output = run(*command, env={"LD_LIBRARY_PATH": witness, "WITNESS": driver, **environment}).stdout
    found = []
    for line in output.splitlines():
        status, message, state, *calls = line.split("\t")
        assert state == "0 0 0", line  # the depth of contexts, the capture mode, and misuses
        found.append(Report(int(status), message, [call.split() for call in calls if call]))
    return found
