"""PyTorch itself, whose CPU build is enough: it wraps the stand-in's memory as CUDA tensors, and never reads them."""

import importlib.util

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")]


def test_c_reads_its_tensors_dtypes_and_sizes(run_script, library_path, needs_child):
    if needs_child:
        pytest.skip("tests/gpu does this where there is a real driver")
    output = run_script(f"""
        import torch
        from paths import in_c
        from standin.producers import DLPackArray

        torch.cuda._lazy_init = lambda: None
        library, stream = cudaaot.load({str(library_path)!r}), cudaaot.Stream()
        memory = stream.empty(1 << 16, "uint8")
        producers = []

        def tensor(*shape, **keywords):
            producers.append(DLPackArray(memory.pointer, shape=shape, **keywords))
            return torch._C._from_dlpack(producers[-1].__dlpack__())

        def refusal(call):
            try:
                call()
            except cudaaot.ArgumentError as error:
                return str(error)

        x, w, out = (tensor(*shape, dtype="float16") for shape in [(3, 8), (8,), (3, 8)])
        w = torch.nn.Parameter(w)
        driver.expect([8, 8, 8, 8, 4, 4, 4])
        in_c(lambda: library.kernel("rmsnorm", T=x.dtype, VEC=(4, 1))(x, w, None, out, ..., ..., 0.5, stream=stream))
        launch = driver.launches()[-1]
        print("6__halfLi4E" in launch.symbol, launch.grid, launch.parameters[4][0])

        tiled, matrix = library.kernel("tiled"), tensor(8, 16, strides=(32, 1))
        driver.expect([])
        with stream.capture() as graph:
            fields = lambda: (matrix, cudaaot.TensorMap(matrix, (8, 16)), None)
            in_c(lambda: tiled(fields(), grid=x.shape, block=1, stream=stream))
        graph.launch(stream=stream)
        print(driver.launches()[-1].grid, graph.launches)

        deep = lambda array: library.kernel("deep")(0, cudaaot.zeroed(out=array), None, grid=1, block=1, stream=stream)
        deep(tensor(4))
        negated = tensor(4)
        torch._C._set_neg(negated, True)
        print(refusal(lambda: deep(negated)).partition("but got ")[2])
        print(refusal(lambda: deep(torch.zeros(4))).partition("but got ")[2][:12])
        print(refusal(lambda: deep(torch.zeros(4, device="meta"))).partition("but got ")[2])
        print(refusal(lambda: tiled(cudaaot.zeroed(out=torch.zeros(4)), grid=1, block=1, stream="current"))[:29])
    """)
    assert output.splitlines() == [
        "True (3, 1, 1) 8",
        "(3, 8, 1) ('tiled', 'tiled')",
        "a lazy negation; pass tensor.resolve_neg()",
        "a host array",
        "one on the meta device",
        'tiled: stream="current" needs',
    ]
