"""The grammar of C++: types, device variables and kernels, between the directives.

What the preprocessor and the front end decide ends up in a device variable's initial value, or in a marked
constant in a kernel's code. Those can be read from the cubins of both compilers, whose instructions may differ.
"""

from .directives import HEADERS, MACROS

MARK = 0x5A5A  # the upper half of each constant that a kernel stores

# By size, since a wrong type of the right size is the one that a check of sizes lets through.
_SCALARS = [
    ["char", "signed char", "uint8_t", "bool"],
    ["short", "uint16_t"],
    ["float", "int", "unsigned", "int32_t"],
    ["double", "long long", "int64_t", "size_t", "unsigned long long"],
]
_VECTORS = ["float2", "int2", "float3", "uchar4", "int4", "double2", "dim3"]
_LIBRARY_NAMES = ["float2", "int4", "uint3", "half_t", "bfloat16_t", "dim3"]
_MATH = {
    1: ["sqrt", "exp", "log2", "sin", "tanh", "floor", "round", "fabs", "abs", "cbrt", "erf", "lround", "isnan"],
    2: ["pow", "fmax", "fmin", "atan2", "hypot", "fmod", "copysign", "fdim", "remainder", "nextafter"],
    3: ["fma"],
}
_CONSTANTS = [
    "CHAR_MIN",
    "INT_MAX",
    "LONG_MAX",
    "UINT16_MAX",
    "sizeof(INT64_C(1))",
    "sizeof(int_fast16_t)",
    "sizeof(wchar_t)",
    "std::numeric_limits<char>::is_signed",
    "std::numeric_limits<float>::digits",
    "std::is_same<int64_t, long>::value",
    "std::is_signed<char>::value",
    "std::is_integral<decltype(u8'a')>::value",
    "__LINE__",
]
_AWKWARD = ['sizeof("}")', "'{'", "'\"'", "1'024", 'sizeof(R"x(})" /*)x")', 'sizeof("// \\" {")', "u8'}'"]
_HOST_CODE = """#include <vector>
__global__ void launched(float* x) { *x = 1; }
void launch(std::vector<float>& x) { launched<<<1, 1>>>(x.data()); }
"""
_SEEN = "".join(f"#ifdef {macro}\n{macro},\n#else\n-1,\n#endif\n" for macro in [*MACROS, *map(str.upper, HEADERS)])


class Declarations:
    def __init__(self, directives):
        self.directives, self.random, self.project = directives, directives.random, directives.project
        self.chance, self.fresh, self.number = directives.chance, directives.fresh, directives.number
        self.here = (self.project.folder / self.project.source).parent
        # With no variable and no class, nvcc's compile of the image can give all the types.
        self._is_plain = "plain kernels" in directives.features
        self._types = []
        self._pointees = []  # those of `_types` that the manual promises an exact alignment for
        self._branches = []  # macros that tell which of a type's alternatives was compiled

    def source(self, first_include):
        directives = self.directives
        (self.here / "seen.h").write_text(_SEEN)
        parts = [directives.comment()] if self.chance("comments", 0.8) else []
        if self.random.random() < 0.5:
            parts.append(directives.statements(self.here, 2))
        parts += [directives.line("include", header) for header in (first_include, "<cstdint>") if header]
        forms = {self._directives: 2, self._include: 3, self._type: 4, self._kernel: 1}
        optional = {"telling bodies": self._type_from_a_body}
        if not self._is_plain:
            forms |= {self._variable: 1.5, self._seen: 1}
            optional |= {"assert": self._assert, "cmath": self._math, "standard constants": self._constants}
        forms |= {form: 2 for feature, form in optional.items() if feature in directives.features}
        parts += [form() for form in self.random.choices(list(forms), list(forms.values()), k=12)]
        parts += [self._type(), self._kernel(always=True)]
        if not self._is_plain:
            parts += [self._seen(), self._values(["0", *self._branches])]
        if "host code" in directives.features:
            parts.append(_HOST_CODE)
        return "".join(parts)

    def _type_from_a_body(self):
        """A typedef that only what is in a function's body decides."""
        name, function, (first, second) = self.fresh("Type"), self.fresh("function"), self._scalars(2)
        self._types.append(name)
        either = self.directives.conditional(self.here, f"return ({first})0;\n", f"return ({second})0;\n")
        choice = f"template <bool> struct {name}_of {{ typedef {first} type; }};\n"
        choice += f"template <> struct {name}_of<true> {{ typedef {second} type; }};\n"
        lines = "out[0] = 1;\n" * self.random.randint(1, 2)
        return self.random.choice(
            [
                f"__device__ inline auto {function}() {{\n{either}}}\ntypedef decltype({function}()) {name};\n",
                f"{choice}__host__ __device__ constexpr int {function}() {{ return {self.number()}; }}\n"
                f"typedef {name}_of<{function}() % 2>::type {name};\n",
                f"{choice}__device__ inline void {function}(int* out) {{\n{lines}}}\n"
                f"typedef {name}_of<__LINE__ % 2>::type {name};\n",
            ]
        )

    def _directives(self):
        return self.directives.statements(self.here, 3)

    def _include(self):
        return self.directives.include(self.here, self.random.choice(HEADERS), self.directives.header)

    def _values(self, expressions):
        name = self.fresh("values")
        self.project.variables.append(name)
        return f"__device__ long long {name}[] = {{{', '.join(expressions)}}};\n"

    def _seen(self):
        return self._values(['\n#include "seen.h"\n'])

    def _constants(self):
        includes = "".join(f"#include <{header}>\n" for header in ("climits", "limits", "type_traits"))
        return includes + self._values(self.random.sample(_CONSTANTS, 3))

    def _assert(self):
        line, name = self.directives.line, self.fresh("asserts")
        text = self.random.choice(["", line("undef", "NDEBUG"), line("undef", "NDEBUG") + line("define", "NDEBUG")])
        text += line("include", self.random.choice(["<cassert>", "<assert.h>"]))
        text += f"__host__ __device__ constexpr int {name}() {{ int n = 0; assert(++n); return n; }}\n"
        return text + self._values([f"{name}()"])

    def _math(self):
        sizes = []
        for count in self.random.choices(list(_MATH), [3, 5, 1], k=3):
            arguments = ", ".join(self.random.choices(["2.f", "2.f", "2.0", "2", "2LL"], k=count))
            sizes.append(f"sizeof({self.random.choice(['std::', ''])}{self.random.choice(_MATH[count])}({arguments}))")
        return self.directives.line("include", "<cmath>") + self._values(sizes)

    def _scalars(self, count):
        same_size, every = self.random.choice(_SCALARS), [name for names in _SCALARS for name in names]
        return self.random.choices(same_size if self.random.random() < 0.8 else every, k=count)

    def _any_type(self):
        if self.random.random() < 0.2:
            pointee = self.random.choice([*self._pointees, *self._scalars(1)])
            return f"{pointee}{self.random.choice(['', ' const'])}*"
        if self._types and self.random.random() < 0.6:
            return self.random.choice(self._types[-3:])
        return self.random.choice(_VECTORS) if self.random.random() < 0.2 else self._scalars(1)[0]

    def _type(self):
        """A typedef, enum, struct or union. It may have two definitions, under a condition, and be in a header."""
        name = self.fresh("Type")
        kind = self.random.choice(["typedef", "typedef", "enum", "struct", "struct", "struct", "union"])
        kind = "typedef" if self._is_plain else kind
        scope = self.fresh("space") if kind != "typedef" and self.random.random() < 0.3 else None
        if scope and kind == "struct" and self.chance("library names", 0.7):
            name = self.random.choice(_LIBRARY_NAMES)
        alternatives = getattr(self, f"_{kind}s")(name)
        if scope:
            alternatives = [f"namespace {scope} {{\n{text}}}\n" for text in alternatives]
        else:
            self._pointees.append(name)
        self._types.append(f"{scope}::{name}" if scope else name)

        def text(here, _=None):
            if self.random.random() < 0.3:
                return alternatives[0]
            branch = self.fresh("BRANCH")
            self._branches.append(branch)
            return self.directives.conditional(
                here, *(f"#define {branch} {at}\n{each}" for at, each in enumerate(alternatives))
            )

        if self.random.random() < 0.3:
            return self.directives.include(self.here, self.fresh("types"), text)
        return text(self.here)

    def _typedefs(self, name):
        types = self._scalars(2) if self.random.random() < 0.8 else [self._any_type(), self._any_type()]
        return [self.random.choice([f"typedef {each} {name};\n", f"using {name} = {each};\n"]) for each in types]

    def _enums(self, name):
        bases = self.random.choices(["int", "unsigned", "short", "uint16_t", "long long"], k=2)
        return [f"enum class {name} : {base} {{ first, second = {self.number()} }};\n" for base in bases]

    def _structs(self, name, key="struct"):
        """Two structs that differ in one field's type, in their order or in their layout."""
        names = self.random.sample("xyzw", self.random.randint(1, 3))
        shared = [f"{self._any_type()} {each}{self.random.choice(['', '', '', '[3]'])};" for each in names[1:]]
        shared = [f"::{field}" if field.startswith(f"{name} ") else field for field in shared]  # CUDA's, not this one
        if key == "struct" and self.chance("bit-fields", 0.4):
            shared.append(self.random.choice(["unsigned bits : 3;", "unsigned low : 5, : 0, high : 2;"]))
        texts = []
        for scalar in self._scalars(2):
            fields = [f"{scalar} {names[0]};", *shared]
            if self.random.random() < 0.2:
                fields.reverse()
            text = (
                f"{key} {'__align__(16) ' if self.chance('alignment', 0.3) else ''}{name} {{ {' '.join(fields)} }};\n"
            )
            texts.append(f"#pragma pack(push, 1)\n{text}#pragma pack(pop)\n" if self.chance("packing", 0.3) else text)
        return texts

    def _unions(self, name):
        return self._structs(name, "union")

    def _variable(self):
        name, space = self.fresh("variable"), self.random.choice(["__device__", "__device__", "__constant__"])
        value = self.number()
        text = self.random.choice(
            [
                f"{space} int {name} = {value};\n",
                f"{space} int {name}{{{value}}};\n",
                f"float {space} {name}[2] = {{1, {value}}};\n",
                f"#define {name.upper()} {space}\n{name.upper()} unsigned {name}({value});\n",
                f"{space} {self._any_type()} {name}{{}};\n",
            ]
        )
        if self.random.random() < 0.4:
            text += f"__device__ inline int {self.fresh('helper')}() {{ const int {name} = 1; return {name}; }}\n"
        if self.random.random() < 0.3:
            scope = self.random.choice(["config", "cutlass"])
            name, text = f"{scope}::{name}", f"namespace {scope} {{\n{text}}}\n"
        self.project.variables.append(name)
        return text

    def _kernel(self, always=False):
        name = self.fresh("kernel")
        types = [self._any_type() for _ in range(self.random.randint(0, 2))]
        types += self._types[-1:]
        if self._pointees and self.random.random() < 0.15:
            rows = [f"{self.random.choice(self._pointees)} (*rows)[4]"]
        else:
            rows = []
        params = ", ".join(["volatile int* out", *(f"{each} p{at}" for at, each in enumerate(types)), *rows])
        body = [self._body_statement() for _ in range(self.random.randint(1, 4))]
        body += [f"  out[1] = *(const char*)&p{at};\n" for at in range(len(types)) if self.random.random() < 0.5]
        body = f" {{\n{''.join(body)}}}\n"
        if self.chance("templates", 0.4):
            self.project.templates.append(f"{name}<{self.random.choice([*self._types, 'float'])}, 4>")
            macro = ""
            if self.random.random() < 0.4:
                macro, name = "#define NAME(serial) kernel##serial\n", f"NAME({name.removeprefix('kernel')})"
            return f"{macro}template <class T, int N> __global__ void {name}({params}, T last){body}"
        linkage = self.random.choice(["", 'extern "C" '])
        text = f"{linkage}__global__ void {self.random.choice(['', '__launch_bounds__(128) '])}{name}({params}){body}"
        return text if always or self.random.random() < 0.5 else self.directives.conditional(self.here, text)

    def _body_statement(self):
        if self.chance("directives in kernels"):
            return self.directives.statement(self.here)
        if self.chance("assert", 0.3):
            return "  assert(out[2] > 0);\n"
        if self.chance("cmath", 0.3):
            return f"  out[3] = {self.random.choice(['powf', 'fmaxf', 'atan2'])}((float)out[3], 3.f);\n"
        if self.chance("arch macros", 0.3):
            return f"#if __CUDA_ARCH__ >= 900\n  out[4] = {MARK:#x}0000 + {self.number()};\n#endif\n"
        macro = self.random.choice(["TILE", "TILE", *MACROS])
        value = f"{macro} + {self.random.choice(_AWKWARD)}" if self.chance("awkward literals") else macro
        return f"#ifdef {macro}\n  out[0] = {MARK:#x}0000 + ({value});\n#endif\n"
