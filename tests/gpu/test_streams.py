import threading

import numpy as np
import pytest

import cudaaot

pytestmark = pytest.mark.gpu


def test_a_device_is_described_as_pytorch_describes_it():
    torch = pytest.importorskip("torch")
    device, theirs = cudaaot.devices()[0], torch.cuda.get_device_properties(0)
    assert (device.name, device.capability) == (theirs.name, (theirs.major, theirs.minor))
    assert device.limits.multiprocessors == theirs.multi_processor_count
    assert device.limits.l2_cache_bytes == theirs.L2_cache_size
    assert 0 < device.memory().free < device.memory().total == theirs.total_memory


def test_priority_is_set_and_clamped():
    assert [cudaaot.Stream(priority=priority).priority for priority in (0, -1, 5)] == [0, -1, 0]


def test_events_time_work_and_query_does_not_wait(stream, stall):
    start = cudaaot.Event().record(stream)
    stall(stream)
    end = cudaaot.Event().record(stream)
    assert not end.query()
    assert not stream.query()
    assert start.elapsed_ms(end) >= 299
    assert end.query()
    assert stream.query()


@pytest.mark.parametrize("on", ["event", "stream"])
def test_a_stream_waits_for_another(stream, stall, on):
    other, data = cudaaot.Stream(), stream.zeros(1, "int32")
    stream.synchronize()
    stall(other)
    other.fill(data, 5)
    stream.wait(cudaaot.Event(timing=False).record(other) if on == "event" else other)
    assert stream.download(data).tolist() == [5]


def test_a_callback_runs_in_order_and_its_exception_surfaces_once(stream, stall):
    host, seen = cudaaot.pinned(1, "int32"), []
    stall(stream)
    stream.fill(host, 7)
    stream.call(lambda: seen.append((np.asarray(host)[0], threading.current_thread() is threading.main_thread())))
    stream.call(divmod, 1, 0)
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    stream.synchronize()
    assert seen == [(7, False)]


def test_callbacks_do_not_deadlock_with_a_full_queue_or_at_exit(run_script):
    output = run_script("""
        import threading, time
        stream, add = cudaaot.Stream(), package.kernel("add")
        total = stream.zeros(1, "uint64")

        def flood(launch):
            for _ in range(2):
                stream.call(time.sleep, 0.2)
                for _ in range(3000):
                    launch(total, 1, grid=1, block=1, stream=stream)

        threads = [threading.Thread(target=flood, args=(launch,)) for launch in (add, add, add._launch)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(stream.download(total)[0])
        package.kernel("stall")(300, grid=1, block=1, stream=stream)
        stream.call(print, "at exit")
    """)
    assert output.split("\n") == ["18000", "at exit", ""]


def test_copies_go_in_all_four_directions_without_waiting(stream, stall):
    first, second, third = (cudaaot.pinned(1000, "int32") for _ in range(3))
    pooled, plain = stream.empty(1000, "int32"), stream.device.empty(1000, "int32")
    np.asarray(first)[:], np.asarray(third)[:] = np.arange(1000), 0
    stall(stream)
    stream.copy(pooled, first)
    stream.copy(plain, pooled)
    stream.copy(second, plain)
    stream.copy(third[10:], second[:990])
    assert not np.asarray(third).any()
    stream.synchronize()
    np.testing.assert_array_equal(np.asarray(third)[10:], np.arange(990))


@pytest.mark.parametrize(
    ("dtype", "value"), [("int8", -3), ("float16", 1.5), ("float32", 0.1), ("float64", 0.1), ("complex128", 1 + 2j)]
)
def test_fill_sets_just_its_slice(stream, dtype, value):
    buffer, expected = stream.zeros((1001, 3), dtype), np.zeros((1001, 3), dtype)
    stream.fill(buffer[1:-1], value)
    expected[1:-1] = value
    np.testing.assert_array_equal(stream.download(buffer), expected)


def test_the_pool_keeps_up_to_its_threshold_until_trimmed(stream):
    pool, size = stream.device.pool, 1 << 28
    pool.release_threshold = 1 << 30
    try:
        before = pool.stats().used
        with stream.empty(size, "uint8"):
            assert pool.stats().used == before + size
        stream.synchronize()
        assert pool.release_threshold == 1 << 30
        assert pool.stats().used == before
        assert min(pool.stats().reserved, pool.stats().peak_used) >= size
        pool.trim()
        assert pool.stats().reserved < size
    finally:
        pool.release_threshold = 0


def test_out_of_memory_has_its_own_error_and_does_no_harm(stream):
    for allocate in (stream.empty, stream.device.empty):
        with pytest.raises(cudaaot.OutOfMemoryError, match="are free"):
            allocate(1 << 42, "uint8")
    assert stream.download(stream.zeros(1, "int32")).tolist() == [0]


def test_profiler_marks_leave_work_alone(stream):
    pytest.importorskip("nvtx")
    cudaaot.start_profiler()
    span = cudaaot.NvtxRange("outer").start()
    with cudaaot.NvtxRange("inner", color="green", domain="tests"):
        data = stream.upload(np.arange(3))
    span.end()
    cudaaot.stop_profiler()
    assert stream.download(data).tolist() == [0, 1, 2]


def test_a_fault_says_that_the_context_is_lost_and_the_process_ends_cleanly(run_script):
    output = run_script("""
        stream = cudaaot.Stream()
        kept = stream.zeros(4, "float32"), cudaaot.pinned(4, "int8")
        launch = package.kernel("add").bind(8, 1, grid=1, block=1)
        launch(stream=stream)
        for action in (stream.synchronize, lambda: launch(stream=stream)):
            try:
                action()
            except cudaaot.ContextLostError as error:
                print(error)
        [resource.close() for resource in (*kept, package, stream)]
    """)
    first, second = output.splitlines()
    assert first.startswith("cuStreamSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS")
    assert "context is lost" in first
    assert "compute-sanitizer" in first
    assert second.startswith("add: ")


def test_no_visible_gpu_has_its_own_error(run_script):
    script = """
        try:
            cudaaot.Stream()
        except cudaaot.NoDeviceError as error:
            print(error)
    """
    assert "CUDA_VISIBLE_DEVICES" in run_script(script, CUDA_VISIBLE_DEVICES="")


def test_a_fork_works_before_the_gpu_is_used_and_is_refused_after(run_script):
    output = run_script("""
        import os
        add = package.kernel("add")

        def use():
            stream = cudaaot.Stream()
            total = stream.zeros(1, "uint64")
            add(total, 3, grid=1, block=1, stream=stream)
            print(stream.download(total)[0], flush=True)
            return total

        for _ in range(2):
            if os.fork() == 0:
                try:
                    kept = None
                    use()
                except cudaaot.StateError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            assert os.wait()[1] == 0
            kept = use()
    """)
    assert output.split() == ["3", "3", "True", "3"]
