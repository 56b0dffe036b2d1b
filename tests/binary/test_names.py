import re

import pytest
from samples import ptx_of, run_tool

from cudaaot.binary.names import demangle, param_types, plain_name

SOURCE = """
enum class Mode { fast, exact };
namespace ops {
template <class T, int N> struct Tile { T data[N]; using Element = T; };
template <class... T> struct List {};
template <class T, int N> __global__ void pad(T*, Tile<T, N>, typename Tile<T, N>::Element) {}
template <class... T> __global__ void many(const List<T*>*...) {}
template <unsigned A, long long B, bool C, char D, Mode E> __global__ void values() {}
template <template <class, int> class Box> __global__ void boxed(Box<short, 2>) {}
template <class T> __global__ void any(T, const T*) {}
}
__global__ void qualified(const volatile float* const*, unsigned char (*)[4][2], int (*)(double, void*)) {}
template <class T> __device__ void* make(const T&, int) {
    auto lambda = [](float, T*) {};
    return (void*)ops::any<decltype(lambda)>;
}
template <class... T> __device__ void keep(void** out, T... kernels) { ((*out++ = (void*)kernels), ...); }
__global__ void use(void** out) {
    keep(
        out,
        make(1.0, 2),
        &ops::pad<float, 8>,
        &ops::many<>,
        &ops::many<int, ops::List<bool, ops::List<>>>,
        &ops::values<1, -2, true, 'a', Mode::exact>,
        &ops::boxed<ops::Tile>,
        &ops::any<int ops::Tile<int, 1>::*>,
        &ops::any<decltype(nullptr)>);
}
"""


def entries(source, *options):
    return sorted(set(re.findall(r"\.entry (\w+)", ptx_of(source, "compute_75", *options).decode())))


def as_cxxfilt_spells(symbol):
    text = run_tool("c++filt", "--no-recurse-limit", symbol).strip().removeprefix("void ")
    return re.sub(r"(?<=>) (?=>)", "", text)


def test_symbols_read_as_cxxfilt_reads_them():
    symbols = entries(SOURCE)
    assert len(symbols) == 10
    assert [demangle(symbol) for symbol in symbols] == [as_cxxfilt_spells(symbol) for symbol in symbols]


def test_a_symbol_of_several_thousand_characters_is_read():
    arguments = ", ".join(f"Number<{n}>" for n in range(300))
    source = "template <int> struct Number; template <class...> __global__ void k() {}\n"
    (symbol,) = entries(f"{source}template __global__ void k<{arguments}>();")
    assert len(symbol) > 3000
    assert plain_name(symbol) == f"k<{arguments}>"


@pytest.mark.parametrize("options", [(), ("-rdc=true",)], ids=str)
def test_nvrtcs_private_scopes_are_dropped(options):
    source = """
        namespace a { namespace { struct S {}; __global__ void hidden(S) {} } }
        static __global__ void local() {}
        __global__ void use(void** p) { p[0] = (void*)a::hidden; p[1] = (void*)local; }"""
    assert {demangle(symbol) for symbol in entries(source, *options)} == {"a::hidden(a::S)", "local()", "use(void**)"}


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("saxpy", "saxpy"),
        ("_ZN3ops7counterE", "ops::counter"),
        ("_Z2tvIiE", "tv<int>"),
        ("_ZN36_GLOBAL__N__d6569858_4_k_cu_6f4c32d44anonEPi", "anon"),
        ("_ZN34_INTERNAL_d6569858_4_k_cu_6f4c32d436_GLOBAL__N__d6569858_4_k_cu_6f4c32d42avE", "av"),
        ("__nv_static_25__d6569858_4_k_cu_6f4c32d4__Z2stPi", "st"),
        ("__nv_static_25__d6569858_4_k_cu_6f4c32d4_sv", "sv"),
        ("_ZN3cub16_V_300500_SM_9006detail11EmptyKernelIvEEvv", "cub::detail::EmptyKernel<void>"),
        ("_ZN3cub17CUB_200802_SM_80011EmptyKernelIvEEvv", "cub::EmptyKernel<void>"),
        ("_Z99short", "_Z99short"),
    ],
)
def test_nvccs_symbols(symbol, name):
    assert plain_name(symbol) == name


def test_an_unmangled_symbol_or_a_variable_has_no_parameter_types():
    assert (param_types("saxpy"), param_types("_ZN3ops7counterE"), param_types("_Z1kv")) == (None, None, ())


def test_a_symbol_that_doubles_with_each_argument_or_nests_without_end_stays_as_it_is():
    digits = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY"
    doubling = "_Z1kI1pIiiE" + "".join(f"S0_IS{digit}_S{digit}_E" for digit in digits) + "Evv"
    assert plain_name(doubling[:22] + "Evv") == "k<p<int, int>, p<p<int, int>, p<int, int>>>"
    for symbol in (doubling, "_Z1kI" + "P" * 50_000 + "iEvv"):
        assert demangle(symbol) == symbol
