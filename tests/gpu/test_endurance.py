"""These need the GPU to themselves, since another process would move its free memory."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cudaaot

pytestmark = pytest.mark.gpu


def test_a_million_launches_from_eight_threads_give_the_exact_sum(package, stream):
    add, total = package.kernel("add"), stream.zeros(1, "uint64")
    stream.synchronize()

    def launch(thread):
        own = cudaaot.Stream() if thread % 2 else stream
        for amount in range(thread * 125_000, (thread + 1) * 125_000):
            add(total, amount, grid=1, block=1, stream=own)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(launch, range(8)))
    stream.device.synchronize()
    assert stream.download(total).tolist() == [sum(range(1_000_000))]


def test_ten_thousand_cycles_leak_no_memory(package_path):
    device = cudaaot.Device()

    def usage_after(cycles):
        for _ in range(cycles):
            with cudaaot.load(package_path) as package, cudaaot.Stream() as stream, stream.empty(1024, "int32") as data:
                package.kernel("scaled", T="int", FACTOR=2)(data, grid=1, block=32, stream=stream)
        device.synchronize()
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        return resident, -device.memory().free, len(os.listdir("/proc/self/fd")), device.pool.stats().used

    before = usage_after(500)
    host, gpu, files, pooled = (after - earlier for after, earlier in zip(usage_after(10_000), before, strict=True))
    print(f"growth in bytes: host {host}, GPU {gpu}")
    assert (files, pooled) == (0, 0)
    assert host < 2_000_000  # 200 bytes a cycle
    assert gpu <= 0
