"""Each reader as a function of bytes that goes through all that it reads, for the mutation tests and the fuzzer.

Whatever the bytes, each must return or raise a `cudaaot.Error`.
"""

import io
import zipfile
from contextlib import suppress

import contract_edits

from cudaaot.binary import host
from cudaaot.binary.cubin import read_cubin
from cudaaot.binary.names import demangle
from cudaaot.binary.occupancy import occupancies
from cudaaot.binary.ptx import read_ptx
from cudaaot.errors import KernelLookupError
from cudaaot.package.contents import Contents, for_device, matching, read_binary, signature
from cudaaot.package.diff import compare
from cudaaot.package.lookup import all_kernels, find_kernel, find_variable
from cudaaot.package.reader import ZIP_MAGIC, PackageFile

_BETWEEN_MEMBERS = b"\n=====\n"


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def unzipped(package):
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def flattened(package):
    """A package's members with no CRC around them, so that a change to one gets past zipfile."""
    return _BETWEEN_MEMBERS.join(name.encode() + b"\n" + data for name, data in unzipped(package).items())


def _walk(contents):
    for match in contents.kernels:
        for _, info in match.holders:
            signature(info)
            occupancies(info, 90)
    for_device(contents, 90)
    compare(contents, contents)
    with suppress(KernelLookupError):
        matching(contents, "*a*")
    for image in contents.images:
        contents.read(image)


def _binary(data):
    _walk(read_binary(data, "file"))


def _host(data):
    list(host.fatbin_entries(data))
    _binary(data)


def _package(data):
    is_whole = data.startswith(ZIP_MAGIC)
    if not is_whole:
        parts = (part.partition(b"\n") for part in data.split(_BETWEEN_MEMBERS))
        data = zipped({name[:99].decode("latin-1").replace("\0", "") or "_": content for name, _, content in parts})
    with PackageFile(data) as archive:
        for row in archive.names():
            with suppress(KernelLookupError):
                (find_kernel if row.kind == "kernel" else find_variable)(archive, row.name, dict(row.variant))
        _walk(Contents("package", len(data), tuple(archive.images()), tuple(all_kernels(archive)), archive.read))
        if is_whole:
            archive.verify()


def _contract(edits):
    members = unzipped(contract_edits.GOLDEN_2.read_bytes())
    members["metadata/0.json"] = contract_edits.edited(members["metadata/0.json"], edits)
    with PackageFile(zipped(members)) as archive:
        images = tuple(archive.images())
        for info in (info for image in images for info in image.kernels):
            for contract in filter(None, (alias.contract for alias in info.aliases)):
                contract_edits.check_usable(contract, info.params)
        contents = Contents("package", 0, images, tuple(all_kernels(archive)), archive.read)
        compare(contents, contents)


READERS = {
    "cubin": read_cubin,
    "ptx": read_ptx,
    "fatbin": _binary,
    "host": _host,
    "package": _package,
    "contract": _contract,
    "symbol": lambda data: demangle(data.decode(errors="replace")),
}
