"""What a program in C or in Rust sees: statuses and messages, contexts, threads, and the manual's own examples."""

import os
import re
import sys
from pathlib import Path

import pytest
from installs import run
from projects import ROOT

import cudaaot
from cudaaot.export.formats import export
from tests.export.native.programs import (
    WITNESS_IN_C,
    WITNESS_IN_RUST,
    build_witness,
    cargo,
    compile_c,
    reports,
    rust_program,
)

pytestmark = pytest.mark.slow

MANUAL = (ROOT / "docs/c-and-rust.md").read_text()
MANIFEST = """
[package]
name = "demo"
[modules.main]
sources = ["main.cu"]
targets = ["sm_80", "sm_90"]
[modules.main.contracts.checked]
grid = "cdiv(n, WIDTH) // parts"
block = "WIDTH"
params.x = { length = "n" }
[modules.main.constants]
WIDTH = "WIDTH"
"""
SOURCE = """
#include "width.h"
enum class Mode : short { slow = -3, fast = 7 };
__global__ void saxpy(float a, const float* x, float* y, int n) {}
__global__ void checked(float* x, int n, int parts, Mode mode) {}
"""

# Each letter of the argument is a step, and each step reports one launch.
IN_C = """
#include <pthread.h>
#include <stdio.h>
#include "demo.h"

static demo_status checked(void *stream, size_t length, int parts) {
    demo_launch launch = {.stream = stream};
    return demo_checked(&launch, (float *)256, length, 3 * demo_checked_WIDTH, parts, demo_Mode_slow);
}

static void *launch_many(void *device) {
    void *stream = (size_t)device < 3 ? witness_stream((int)(size_t)device) : NULL;
    char expected[200];
    size_t wrong = 0;
    sprintf(expected, "checked: x needs a length of at least n = 96, but got %zu", (size_t)device);
    for (int i = 0; i < 50; i++) {
        wrong += checked(stream, (size_t)device, 1) != demo_invalid_launch || checked(stream, 96, 1);
        wrong += __builtin_strcmp(expected, demo_error()) != 0;
    }
    return (void *)wrong;
}

int main(int count, char **arguments) {
    for (const char *step = arguments[count - 1]; *step; step++) {
        void *stream = NULL, *result;
        float *x = NULL, *y = NULL;
        int n = 1000, wrong = 0;
        pthread_t threads[8];
        if (*step == 'f') standin_fail("plain_cuLibraryLoadData", 2, 1);
        if (*step == 'e') standin_fail("cuLaunchKernel", 700, 1);
        if (*step == 's') standin_fail("cuInit", 34, 1);
        if (*step >= '0' && *step <= '3') stream = witness_stream(*step - '0');
        if (*step == 'g') cuStreamBeginCapture(stream = witness_stream(0), 0);
        if (*step == 'p') stream = (void *)2;
        if (*step == 'c' || *step == '2') cuCtxPushCurrent(witness_context(1));
        if (*step == 'm') {
MANUAL
witness_report(status, "");
continue;
        }
        for (size_t i = 0; i < 8 && *step == 't'; i++) pthread_create(&threads[i], NULL, launch_many, (void *)(i % 4));
        for (size_t i = 0; i < 8 && *step == 't'; i++) pthread_join(threads[i], &result), wrong += result != NULL;
        witness_expect("8 4 4 2");
        demo_status status = *step == 't' ? (demo_status)wrong : checked(stream, *step == 'l' ? 95 : 96, *step != 'z');
        if (*step == 'c' || *step == '2') cuCtxPopCurrent(&result);
        witness_report(status, demo_error());
    }
}
"""
IN_RUST = """
unsafe fn checked(stream: *mut c_void, length: usize, parts: i32) -> Result<(), demo::Error> {
    let launch = demo::Launch { stream, ..Default::default() };
    demo::checked(&launch, 256 as _, length, 3 * demo::checked_WIDTH as i32, parts, demo::Mode::slow)
}

unsafe fn launch_many(device: usize) {
    let stream = if device < 3 { witness_stream(device as i32) } else { std::ptr::null_mut() };
    for _ in 0..50 {
        assert!(checked(stream, device, 1).unwrap_err().to_string().ends_with(&format!("but got {device}")));
        checked(stream, 96, 1).unwrap();
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for step in std::env::args().last().unwrap().chars() { unsafe {
        let (mut stream, x, y, n) = (std::ptr::null_mut(), std::ptr::null(), std::ptr::null_mut(), 1000);
        match step {
            'f' => standin_fail(c"plain_cuLibraryLoadData".as_ptr(), 2, 1),
            'e' => standin_fail(c"cuLaunchKernel".as_ptr(), 700, 1),
            's' => standin_fail(c"cuInit".as_ptr(), 34, 1),
            '0'..='3' => stream = witness_stream(step as i32 - '0' as i32),
            'g' => { stream = witness_stream(0); cuStreamBeginCapture(stream, 0); }
            'p' => stream = 2 as _,
            'm' => { MANUAL witness_report(0, c"".as_ptr()); continue }
            't' => {
                std::thread::scope(|scope| (0..8).for_each(|i| drop(scope.spawn(move || launch_many(i % 4)))));
                witness_report(0, c"".as_ptr());
                continue
            }
            _ => {}
        }
        if "c2".contains(step) { cuCtxPushCurrent(witness_context(1)); }
        witness_expect(c"8 4 4 2".as_ptr());
        let outcome = checked(stream, if step == 'l' { 95 } else { 96 }, (step != 'z').into());
        if "c2".contains(step) { cuCtxPopCurrent(&mut stream); }
        report!(outcome);
    } }
    Ok(())
}
"""


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def write_project(folder):
    folder.mkdir()
    for name, text in {"cudaaot.toml": MANIFEST, "main.cu": SOURCE, "width.h": "#define WIDTH 32\n"}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    package = cudaaot.build(write_project(folder / "kernels")).package
    export(package, "c", folder)
    export(package, "rust", folder)
    (folder / "main.c").write_text(WITNESS_IN_C + IN_C.replace("MANUAL", examples("c")[0]))
    return folder


@pytest.fixture(scope="module", params=["c", "rust"])
def steps(request, folder, witness):
    if request.param == "c":
        compile_c("-O2", "main.c", "demo.c", f"-L{witness}", "-lcuda", "-pthread", "-ldl", "-o", "main", cwd=folder)
        program = folder / "main"
    else:
        main = WITNESS_IN_RUST + IN_RUST.replace("MANUAL", examples("rust")[0])
        program = rust_program(folder, main, "demo", witness=witness)
    return lambda letters, **options: reports(program, letters, witness=witness, **options)


def launched(report):
    (call,) = report.named("cuLaunchKernel")
    return dict(word.split("=") for word in call[1:])


def outcomes(found):
    return [(report.status, report.message) for report in found]


def test_the_manuals_launch(steps):
    (report,) = steps("m")
    assert launched(report)["shape"] == "4,1,1,256,1,1,0,"


def test_a_contract_gives_the_shape_and_an_enumerator_its_value(steps):
    launch = launched(steps("0")[0])
    assert (launch["shape"], launch["parameters"]) == ("3,1,1,32,1,1,0,", "0001000000000000,60000000,01000000,fdff,")


def test_the_context_is_the_streams_or_the_current_one_or_device_0s(steps):
    found = steps("dc2p1d")
    assert [launched(report)["device"] for report in found] == ["0", "1", "2", "0", "1", "0"]
    assert [len(report.named("cuDevicePrimaryCtxRetain")) for report in found] == [1, 0, 0, 0, 0, 0]
    assert [len(report.named("plain_cuLibraryLoadData")) for report in found] == [1, 1, 0, 0, 0, 0]  # 8.9 runs sm_80


def test_with_one_gpu_a_later_launch_on_a_stream_is_one_call(steps):
    _, on_stream, on_default = steps("00d", driver="13000 1 90")
    assert [call[0] for call in on_stream.calls] == ["cuLaunchKernel"]
    assert launched(on_default)["device"] == "0"


def test_the_first_launch_can_be_in_a_capture(steps):
    assert launched(steps("g")[0])["captured"] == "1"


def test_each_failure_has_its_status_and_its_cause_and_the_next_launch_works(steps):
    no_image = 'for device 3, of compute capability 10.3. It is built for sm_80, sm_90; add "sm_103" to targets'
    values = "n = 96, WIDTH = 32, parts = 0"
    assert outcomes(steps("sfdelz3d")) == [
        (1, "checked: libcuda.so.1 is the toolkit's stub; take its folder off LD_LIBRARY_PATH"),
        (4, "checked: cuLibraryLoadData failed with CUDA_ERROR_OUT_OF_MEMORY (2)"),
        (0, ""),
        (4, "checked: cuLaunchKernel failed with a CUDA error (700)"),
        (3, "checked: x needs a length of at least n = 96, but got 95"),
        (
            3,
            f"checked: a number is divided by zero in its contract's cdiv(n, WIDTH) // parts, with {values}",
        ),
        (2, f"checked: it has no image {no_image} and rebuild"),
        (0, ""),
    ]
    assert outcomes(steps("d", driver="13000 0")) == [
        (1, "checked: the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    ]


def test_threads_on_several_gpus_load_once_and_keep_their_own_messages(steps):
    (report,) = steps("t")
    assert report.status == 0
    assert [len(report.named(name)) for name in ("cuLaunchKernel", "image", "plain_cuLibraryLoadData")] == [400, 3, 2]


def test_threads_do_not_race(folder):
    """The stand-in's lock orders its callers, so this sees only what happens between two calls to it."""
    witness = build_witness(folder / "watched", "-fsanitize=thread")
    linking = [f"-L{witness}", "-lcuda", "-pthread", "-ldl", "-o", "watched/main"]
    compile_c("-fsanitize=thread", "-O1", "main.c", "demo.c", *linking, cwd=folder)
    # ThreadSanitizer cannot start with the widest address randomisation of recent kernels.
    assert outcomes(reports("setarch", "-R", witness / "main", "t", witness=witness)) == [(0, "")]


def test_without_a_driver_or_with_an_old_one_it_says_so(folder, tmp_path):
    (folder / "alone.c").write_text(
        '#include <stdio.h>\n#include "demo.h"\n'
        'int main(void) { printf("[%s] ", demo_error());'
        'printf("%d ", demo_saxpy(0, 0, 0, 0, 0)); puts(demo_error()); }'
    )
    compile_c("alone.c", "demo.c", "-pthread", "-ldl", "-o", "alone", cwd=folder)
    (tmp_path / "demo").symlink_to(folder / "demo")
    in_rust = rust_program(
        tmp_path,
        "fn main() { let error = unsafe { demo::saxpy(&Default::default(), 0.0, 0 as _, 0 as _, 0) }.unwrap_err();"
        'println!("[] {} {error}", error.status() as i32) }',
        "demo",
    )
    for name in ("none", "old"):
        (tmp_path / name).mkdir()
    (tmp_path / "none/libcuda.so.1").write_text("This cannot be loaded, and hides any real one.")
    run("gcc", "-shared", "-x", "c", os.devnull, "-o", tmp_path / "old/libcuda.so.1")
    for program in (folder / "alone", in_rust):
        none, old = (run(program, env={"LD_LIBRARY_PATH": tmp_path / name}) for name in ("none", "old"))
        assert none.stdout.startswith("[] 1 saxpy: no NVIDIA driver was found (libcuda.so.1)")
        assert old.stdout == "[] 1 saxpy: the NVIDIA driver is older than CUDA 12; update it\n"
        assert none.stderr == old.stderr == ""


def test_the_manuals_build_script_runs_again_only_when_a_header_changes(tmp_path):
    crate = tmp_path / "a crate"
    (crate / "src").mkdir(parents=True)
    write_project(crate / "kernels")
    _, script, module = examples("rust")
    (crate / "build.rs").write_text(script)
    (crate / "src/main.rs").write_text(module + 'fn main() { println!("{}", demo::checked_WIDTH) }')
    (crate / "Cargo.toml").write_text('[package]\nname = "app"\nedition = "2024"\n[workspace]\n')
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def built_and_printed():
        result = cargo("run", cwd=crate, PATH=path, RUSTFLAGS="-Dwarnings")
        return "Compiling" in result.stderr, result.stdout

    assert built_and_printed() == (True, "32\n")
    assert built_and_printed() == (False, "32\n")
    (crate / "kernels/width.h").write_text("#define WIDTH 64\n")
    assert built_and_printed() == (True, "64\n")
