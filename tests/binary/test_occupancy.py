import itertools
import sys
from pathlib import Path

import pytest
from samples import assembled, ptx_of, run_tool

from cudaaot.binary.cubin import read_cubin
from cudaaot.binary.occupancy import occupancies, occupancy
from cudaaot.image import KernelInfo
from cudaaot.targets import Target

BLOCKS = (1, 32, 33, 64, 96, 128, 200, 256, 384, 512, 768, 1024)

# Threads and KiB of shared memory for each multiprocessor, which the calculator takes from the device.
DEVICES = {70: (2048, 96), 75: (1024, 64), 80: (2048, 164), 86: (1536, 100), 87: (1536, 164), 89: (1536, 100)}
DEVICES |= {90: (2048, 228), 100: (2048, 228), 120: (1536, 100), 121: (1536, 100)}

CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    int sm, threads, kib, registers, shared, barriers, block;
    while (scanf("%d %d %d %d %d %d %d", &sm, &threads, &kib, &registers, &shared, &barriers, &block) == 7) {
        cudaOccDeviceProp device;
        device.computeMajor = sm / 10, device.computeMinor = sm % 10, device.warpSize = 32, device.numSms = 1;
        device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = threads;
        device.regsPerBlock = device.regsPerMultiprocessor = 65536;
        device.sharedMemPerBlock = 48 * 1024, device.sharedMemPerMultiprocessor = kib * 1024;
        device.reservedSharedMemPerBlock = sm >= 80 ? 1024 : 0;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
        kernel.sharedSizeBytes = shared, kernel.numBlockBarriers = barriers;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, block, 0)) return 1;
        printf("%d\\n", result.activeBlocksPerMultiprocessor);
    }
}
"""

LIMITED = """
template <int Values, int Shared> __global__ void k(float* p) {
    __shared__ char tile[Shared];
    float a[Values];
    #pragma unroll
    for (int i = 0; i < Values; i++) a[i] = p[i * threadIdx.x];
    tile[threadIdx.x % Shared] = 1;
    __syncthreads();
    #pragma unroll
    for (int i = 0; i < Values; i++) p[i] = a[i] * a[Values - 1 - i] + tile[i % Shared];
}
template __global__ void k<1, 2>(float*);
template __global__ void k<30, 2>(float*);
template __global__ void k<60, 7000>(float*);
template __global__ void k<150, 2>(float*);
template __global__ void k<1, 6272>(float*);
template __global__ void k<1, 6273>(float*);
template __global__ void k<1, 20000>(float*);
template __global__ void k<1, 49152>(float*);
__global__ void empty() {}
__global__ void barriers() { asm volatile("bar.sync 9;"); }
"""


def kernel(**figures):
    return KernelInfo("k", "k", (), Target(90), **figures)


def test_agrees_with_the_toolkits_calculator(tmp_path):
    headers = (header for root in sys.path if root for header in Path(root).glob("nvidia/*/include/cuda_occupancy.h"))
    header = next(headers, None) or pytest.skip("needs the toolkit's headers")
    (tmp_path / "calculator.cpp").write_text(CALCULATOR)
    run_tool("g++", f"-I{header.parent}", "calculator.cpp", "-o", "calculator", cwd=tmp_path)
    cases = list(itertools.product(DEVICES, (8, 32, 33, 72, 168, 255), (0, 100, 6273, 49152), (0, 1, 3, 16), BLOCKS))
    lines = "\n".join(" ".join(map(str, (sm, *DEVICES[sm], *rest))) for sm, *rest in cases)
    expected = run_tool(str(tmp_path / "calculator"), stdin=lines).split()
    for case, blocks in zip(cases, expected, strict=True):
        sm, registers, shared, barriers, block = case
        found = occupancy(kernel(registers=registers, shared_bytes=shared, barriers=barriers), sm, block)
        assert found.blocks_per_multiprocessor == int(blocks), case


@pytest.mark.parametrize(
    ("figures", "block", "fraction", "limit"),
    [
        ({"registers": 32}, 256, 1, "threads"),
        ({"registers": 32}, 32, 0.5, "blocks"),
        ({"registers": 128}, 256, 0.25, "registers"),
        ({"registers": 32, "shared_bytes": 48 * 1024}, 128, 0.25, "shared"),
        ({"registers": 32, "barriers": 16}, 128, 0.25, "barriers"),
    ],
)
def test_names_what_limits_it(figures, block, fraction, limit):
    found = occupancy(kernel(**figures), 90, block)
    assert (found.fraction, found.limited_by) == (fraction, limit)


def test_offers_only_blocks_that_the_kernel_can_be_launched_with():
    assert [each.block for each in occupancies(kernel(registers=8, max_threads=192), 90)] == [64, 128, 192]
    assert [each.block for each in occupancies(kernel(registers=8, required_block=(32, 3, 1)), 90)] == [96]
    assert occupancies(kernel(), 90) == occupancies(kernel(registers=8), 990) == []


def limited_kernels(sm):
    cubin = assembled(ptx_of(LIMITED), f"sm_{sm}")[0]
    return cubin, read_cubin(cubin).kernels


def test_the_kernels_for_the_driver_meet_every_limit():
    limits = {occupancy(info, 90, block).limited_by for info in limited_kernels(90)[1] for block in BLOCKS}
    assert limits == {"threads", "blocks", "registers", "shared", "barriers"}


@pytest.mark.gpu
def test_agrees_with_the_driver():
    from cuda.bindings import driver

    def call(function, *arguments):
        status, *results = function(*arguments)
        assert status == 0, f"{function.__name__}: {status!r}"
        return results[0] if results else None

    call(driver.cuInit, 0)
    device = call(driver.cuDeviceGet, 0)
    attributes = driver.CUdevice_attribute
    major = call(driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call(driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    sm = 10 * major + minor
    cubin, kernels = limited_kernels(sm)
    call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, device))
    try:
        module = call(driver.cuModuleLoadData, cubin)
        ours, theirs = {}, {}
        for info in kernels:
            function = call(driver.cuModuleGetFunction, module, info.symbol.encode())
            for figure, name in (("registers", "NUM_REGS"), ("shared_bytes", "SHARED_SIZE_BYTES")):
                attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
                ours[info.name, figure] = getattr(info, figure)
                theirs[info.name, figure] = call(driver.cuFuncGetAttribute, attribute, function)
            for block in BLOCKS:
                ours[info.name, block] = occupancy(info, sm, block).blocks_per_multiprocessor
                theirs[info.name, block] = call(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, block, 0)
        call(driver.cuModuleUnload, module)
    finally:
        call(driver.cuCtxPopCurrent)
        call(driver.cuDevicePrimaryCtxRelease, device)
    assert {key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]} == {}
