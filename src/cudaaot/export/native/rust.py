"""A package as a Rust crate.

Its lib.rs has no inner attribute and names no other module's file, so that a build script's crate can `include!` it.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from importlib import resources

from .. import names
from ..subset import Subset
from .host_types import OWN_NAMES, Array, Enum, HostType, Member, Number, Pointer, Record, claim_of, size_of
from .launchers import Launcher, Library, describe
from .steps import Syntax
from .text import MARK, global_names, local_names

# The keywords of every edition, and the names that generated code uses or that a pattern would match.
_RESERVED = """
    Self abstract as async await become box break const continue crate do dyn else enum extern false final fn for gen if
    impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true try type
    typeof unsafe unsized use virtual where while yield
    Err Error Launch None Ok Some Status
"""
_RESERVED_TYPES = "Default Result bool core f32 f64 i8 i16 i32 i64 i128 std u8 u16 u32 u64 usize"
_STANDARD_CRATES = ("alloc", "core", "proc_macro", "std", "test")
_NUMBERS = {"bool": "bool", "char": "core::ffi::c_char", "float32": "f32", "float64": "f64", "size": "usize"}
_ALIGN = 64

_MANIFEST = """\
# {mark}
[package]
name = "{name}"
version = "{version}"
edition = "2021"
rust-version = "1.82"
"""

_SAFETY = """\
///
/// # Safety
///
/// The stream must be live, and the kernel must be sound with these arguments until it has run."""


def _string(text: str) -> str:
    """The text is printable."""
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text))


def _bytes(data: bytes) -> str:
    return 'b"{}"'.format(re.sub(rb"\W", lambda found: b"\\x%02x" % found[0][0], data).decode())


_SYNTAX = Syntax(
    number=str,
    string=_string,
    onwards="&v[{}..]",
    lazy={"if": "match {0} {{ 0 => {2}, _ => {1} }}", "or": "match {} {{ 0 => {}, other => other }}"},
    defined="defined({}, &v, c)?;",
    require="require({}, {}, &v)?;",
    attempt="{}?;",
    when="if {} != 0 {{",
)


def rust_files(subset: Subset) -> dict[str, bytes]:
    """They are all in one folder, which is named like the crate: in snake case, or rustc would warn."""
    claim = names.Claim(re.sub("_+", "_", names.identifier(subset.file.name, "kernels").lower()), (), ())
    (name,) = names.settle([claim], [*_RESERVED.split(), *_STANDARD_CRATES])
    is_semantic = re.fullmatch(r"(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){0,2}", subset.file.version or "")
    version = ".".join([*(is_semantic[0].split(".") if is_semantic else []), "0", "0", "0"][:3])
    library = describe(subset)
    # PTX is read as a C string, so a zero follows each image.
    images, starts = bytearray(), {}
    for sha256, data in library.contents.items():
        starts[sha256] = len(images)
        images += data + bytes(_ALIGN - len(data) % _ALIGN)
    return {
        f"{name}/Cargo.toml": _MANIFEST.format(mark=MARK, name=name, version=version).encode(),
        f"{name}/src/lib.rs": _Export(library).source(starts).encode(),
        f"{name}/src/images.cudaaot.bin": bytes(images),
    }


def _module(name: str, allowed: str, lines: Sequence[str]) -> str:
    body = textwrap.indent("\n".join(lines).strip(), "    ")
    return f"#[rustfmt::skip]\n#[allow({allowed})]\nmod {name} {{\n{body}\n}}\n"


class _Export:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._reserved = set(_RESERVED.split())
        kernels = [names.Claim(launcher.name, (), ()) for launcher in library.launchers]
        self._functions = global_names([kernels], set(self._reserved) | OWN_NAMES)[0]
        self._reserved.update(self._functions)

        declared = library.types.declared
        others = [type_ for type_ in declared if isinstance(type_, Enum) or not type_.is_own]
        constants = [
            names.Claim(f"{function}_{names.words(key)}", (), (function, key))
            for launcher, function in zip(library.launchers, self._functions, strict=True)
            for key, _ in launcher.constants
        ]
        taken = {*self._reserved, *_RESERVED_TYPES.split(), *OWN_NAMES}
        types, self._constants = global_names([[claim_of(type_) for type_ in others], constants], taken)
        self._types = {type_: type_.name for type_ in declared} | dict(zip(others, types, strict=True))
        # A parameter that is named like a constant or a tuple struct would be read as a pattern.
        self._patterns = {*_RESERVED.split(), *self._constants}
        self._patterns |= {name for type_, name in self._types.items() if isinstance(type_, Enum)}

    def source(self, starts: dict[str, int]) -> str:
        library = self._library
        lines: list[str] = []
        for type_ in library.types.declared:
            lines += ["", *(self._enum(type_) if isinstance(type_, Enum) else self._record(type_))]
        constants = iter(self._constants)
        for number, (launcher, function) in enumerate(zip(library.launchers, self._functions, strict=True)):
            lines += ["", *self._function(launcher, function, number)]
            lines += [f"pub const {next(constants)}: i64 = {value};" for _, value in launcher.constants]
        runtime = (resources.files(__package__) / "runtime.rs").read_text(encoding="ascii")
        # The names are C++'s, and a kernel has as many parameters as it has.
        styles = "non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::upper_case_acronyms"
        odd_names = "clippy::disallowed_names, clippy::too_many_arguments, clippy::wrong_self_convention"
        parts = [
            f"// {MARK}\n",
            "#[allow(unused_imports)]\npub use _kernels::*;",
            "#[allow(unused_imports)]\npub use _runtime::{Error, Launch, Status};\n",
            _module("_kernels", f"dead_code, missing_docs, {styles}, {odd_names}", lines),
            _module("_tables", "unused", list(self._tables(starts))),
            _module("_runtime", "dead_code, non_snake_case, clippy::too_many_arguments", [runtime]),
        ]
        return "\n".join(parts)

    def _spell(self, type_: HostType | None) -> str:
        match type_:
            case Pointer():
                return f"*{'const' if type_.const else 'mut'} {self._spell(self._library.types.target_of(type_))}"
            case Array(element, count):
                return f"[{self._spell(element)}; {count}]"
            case Number(dtype):
                return _NUMBERS.get(dtype, f"{dtype[0]}{8 * size_of(type_)}")
        return self._types[type_] if type_ else "core::ffi::c_void"

    def _enum(self, enum: Enum) -> Iterator[str]:
        """A C++ enum may hold any value of its integer, which a Rust enum may not."""
        name, keys = self._types[enum], local_names([key for key, _ in enum.values], "Value", _RESERVED.split())
        yield "#[repr(transparent)]"
        yield "#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]"
        yield f"pub struct {name}(pub {self._spell(enum.number)});"
        yield f"impl {name} {{"
        yield from (f"    pub const {key}: Self = Self({n});" for key, (_, n) in zip(keys, enum.values, strict=True))
        yield "}"

    def _record(self, record: Record) -> Iterator[str]:
        """Bit-fields lie in the padding, and each has a method that sets it."""
        name = self._types[record]
        spelled = local_names([member.name for member in record.members], "field", _RESERVED.split())
        named = list(zip(record.members, spelled, strict=True))
        yield f"#[repr(C{', packed' if record.is_packed else ''})]"
        yield f"#[derive(Clone, Copy{'' if record.is_union else ', Debug'})]"
        yield f"pub {'union' if record.is_union else 'struct'} {name} {{"
        end = 0
        setters: list[str] = []
        for member, field in named:
            if member.bits:
                setters += self._setter(member, field, end)
                continue
            yield from _padding(end, member.offset)
            yield f"    pub {field}: {self._spell(member.type)},"
            end = max(end, member.end // 8)
        if end < record.size:
            yield from _padding(0 if record.is_union else end, record.size)
        yield "}"
        yield from [f"impl {name} {{", *setters, "}"] if setters else []
        yield f"impl Default for {name} {{"
        yield "    fn default() -> Self { unsafe { core::mem::zeroed() } }"
        yield "}"
        if record.is_union:
            yield f"impl core::fmt::Debug for {name} {{"
            yield "    fn fmt(&self, _to: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {"
            yield f'        _to.write_str("{name}")'
            yield "    }"
            yield "}"
        yield f"const _: () = assert!(core::mem::size_of::<{name}>() == {record.size});"
        for member, field in named:
            if member.offset and not member.bits:
                yield f"const _: () = assert!(core::mem::offset_of!({name}, {field}) == {member.offset});"

    def _setter(self, member: Member, field: str, padding: int) -> Iterator[str]:
        place = f"&mut self._pad{padding}, {member.start - 8 * padding}, {member.bits}"
        yield f"    pub fn set_{field}(&mut self, _value: {self._spell(member.type)}) {{"
        yield f"        super::_runtime::set_bits({place}, _value.into());"
        yield "    }"

    def _function(self, launcher: Launcher, function: str, number: int) -> Iterator[str]:
        signature = launcher.signature
        launch, *spelled = local_names(["launch", *(each.name for each in signature.parameters)], "arg", self._patterns)
        named = list(zip(signature.parameters, spelled, strict=True))
        parameters = [f"{launch}: &super::Launch", *(f"mut {name}: {self._spell(each.type)}" for each, name in named)]
        arguments = {each.argument: name for each, name in named} | {at: f"_made{at}" for at, _ in signature.made}
        pointers = ", ".join(f"(&raw mut {arguments[at]}).cast()" for at in range(signature.arguments))
        yield "/// Launches `{}`.".format(launcher.declaration.replace("`", "'"))
        yield from (f"/// {note}" for note in launcher.notes)
        yield _SAFETY
        yield "#[inline]"
        yield f"pub unsafe fn {function}({', '.join(parameters)}) -> Result<(), super::Error> {{"
        yield from (f"    let mut _made{at} = [0u8; {size}];" for at, size in signature.made)
        yield f"    unsafe {{ super::_runtime::run(&super::_tables::KERNEL{number}, {launch}, &[{pointers}]) }}"
        yield "}"

    def _tables(self, starts: dict[str, int]) -> Iterator[str]:
        """No name in it is the package's."""
        yield "use super::_runtime::*;"
        yield "use std::sync::OnceLock;"
        yield ""
        yield 'static FILE: &Aligned<[u8]> = &Aligned(*include_bytes!("images.cudaaot.bin"));'
        for number, image in enumerate(self._library.images):
            sms, is_ptx = ", ".join(f"{word:#x}" for word in image.sms), str(image.is_ptx).lower()
            yield (
                f"static IMAGE{number}: Image = Image {{ file: FILE, start: {starts[image.sha256]}, sms: [{sms}], "
                f"ptx: {is_ptx}, release: {image.release}, library: OnceLock::new() }};"
            )
        checks: dict[str, int] = {}
        for number, launcher in enumerate(self._library.launchers):
            yield ""
            yield f"static ENTRIES{number}: [Entry; {len(launcher.entries)}] = ["
            for entry in launcher.entries:
                body = [f"let mut v = [0_i64; {entry.program.values}];", *_SYNTAX.lines(entry.program.steps)]
                check = checks.setdefault("".join(f"    {line}\n" for line in body), len(checks))
                yield (
                    f"    Entry {{ image: &IMAGE{entry.image}, symbol: {_bytes(entry.symbol + bytes(1))}, "
                    f"block: {list(entry.required_block)}, cluster: {list(entry.required_cluster)}, "
                    f"counts_clusters: {str(entry.blocks_are_clusters).lower()}, check: check{check}, "
                    f"constants: &{list(entry.program.constants)} }},"
                )
            yield "];"
            yield (
                f"pub static KERNEL{number}: Kernel = Kernel {{ name: {_string(launcher.label)}, "
                f"targets: {_string(launcher.targets)}, entries: &ENTRIES{number}, loaded: OnceLock::new() }};"
            )
        for body_text, check in checks.items():
            yield f"\nfn check{check}(c: &mut Call) -> Outcome {{\n{body_text}    Ok(())\n}}"


def _padding(start: int, end: int) -> Iterator[str]:
    if start < end:
        yield f"    pub _pad{start}: [u8; {end - start}],"
