import hashlib
import io
import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from readers import unzipped, zipped
from samples import FLOAT, INT, KERNELS, cubin_of, image, kernel, package, pointer, ptx_of, saved

from cudaaot.binary.zstd import zstd
from cudaaot.errors import BuildError, PackageError
from cudaaot.image import Alias, Tool, Variable
from cudaaot.package import metadata
from cudaaot.package.bare import open_package
from cudaaot.package.lookup import find_kernel
from cudaaot.package.reader import PackageFile
from cudaaot.package.writer import write_package
from cudaaot.signature import Field, Type

MODE = Type("Mode", "enum", 4, 4, dtype="int32", values=(("fast", -1), ("exact", 2)))
FIELDS = (Field("mode", MODE, 0), Field("flag", INT, 4, 3, 1), Field("data", pointer(FLOAT), 8))
RICH = kernel(
    "k<float>",
    Type("Config", "struct", 16, 8, const=True, fields=FIELDS),
    aliases=(Alias("alias", (("T", "float"),)),),
    registers=32,
    shared_bytes=0,
    stack_bytes=8,
    spill_bytes=None,
    marks_spills=True,
    barriers=1,
    code_bytes=640,
    max_threads=128,
    required_block=(32, 4, 1),
    required_cluster=(2, 1, 1),
)
TABLE = Variable("table", "table", "constant", 16, Type("float[4]", "array", 16, 4, element=FLOAT, count=4))
IMAGES = [
    image(
        "sm_90a",
        RICH,
        variables=(TABLE,),
        variant=(("N", "1"),),
        compilers=(Tool("nvrtc", (13, 0)),),
        assembler=Tool("ptxas", (13, 0)),
    ),
    image("compute_80", kernel("données", INT), source="données 测试/k.cu", ptx_version="9.0"),
]


def many(count):
    shared = hashlib.shake_128(b"the same in each").digest(3000)
    return [image("sm_90", kernel(f"k{n}"), source=f"{n}.cu", content=shared + b"%d" % n) for n in range(count)]


def edited(data, member, edit):
    members = unzipped(data)
    content = json.loads(members[member])
    edit(content)
    return zipped(members | {member: json.dumps(content)})


def test_what_is_written_is_read():
    with PackageFile(package(*IMAGES)) as archive:
        assert (archive.name, archive.version, archive.format) == ("demo", "1.0", 1)
        assert [(each, archive.read(each)) for each in archive.verify()] == IMAGES


def test_the_file_is_what_the_specification_says():
    data = package(*IMAGES)
    members = unzipped(data)
    for each, content in IMAGES:
        assert zstd.decompress(members.pop(f"images/{each.sha256}.zst")) == content
    assert list(members) == ["index.json", "names.jsonl", "metadata/0.json", "metadata/1.json"]
    assert data[-79:] == b"cudaaot sha256:" + hashlib.sha256(data[:-64]).hexdigest().encode()
    assert {info.date_time for info in zipfile.ZipFile(io.BytesIO(data)).infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_equal_images_are_stored_once():
    twins = [image("sm_90", kernel("k"), module=module, content=b"same") for module in "ab"]
    assert sum(name.startswith("images/") for name in unzipped(package(*twins))) == 1


def test_many_small_images_share_a_dictionary_and_can_be_copied_without_it():
    images = many(40)
    data = package(*images)
    members = unzipped(data)
    last, content = images[-1]
    dictionary = zstd.ZstdDict(members["dictionary"], is_raw=True)
    assert zstd.decompress(members[f"images/{last.sha256}.zst"], dictionary) == content
    assert len(data) < 40 * 3000 / 4
    with PackageFile(data) as archive:
        assert zstd.decompress(archive.frame(last)) == content
        copy = io.BytesIO()
        write_package(copy, "demo", "1.0", archive.verify(), archive.frame)
    assert copy.getvalue() == data


@pytest.mark.slow
def test_every_flipped_bit_fails_verification_and_none_changes_what_is_loaded():
    data = package(IMAGES[0])
    for at in range(len(data)):
        damaged = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        with pytest.raises(PackageError), PackageFile(damaged) as archive:
            archive.verify()
        try:
            with PackageFile(damaged) as archive:
                ((found, _),) = find_kernel(archive, "alias").holders
                assert (found, archive.read(found)) == IMAGES[0]
        except PackageError:
            pass


def test_a_package_cut_short_is_refused():
    data = package(IMAGES[0])
    for length in range(len(data)):
        with pytest.raises(PackageError):
            PackageFile(data[:length])


def test_an_image_that_is_not_the_one_named_is_refused():
    each, content = IMAGES[0]
    members = unzipped(package(IMAGES[0])) | {f"images/{each.sha256}.zst": zstd.compress(content.swapcase())}
    with pytest.raises(PackageError, match=r"sm_90a image of k\.cu: it does not match its SHA-256"):
        PackageFile(zipped(members)).read(each)


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(PackageError, match=r"format 3, .* up to format 2; upgrade cudaaot"):
        PackageFile(edited(package(*IMAGES), "index.json", lambda index: index.update(format=3)))


def test_unknown_keys_members_and_kinds_are_ignored():
    def extend(metadata):
        (row,) = metadata["images"]
        for each in (metadata, row, *row["kernels"], *metadata["types"]):
            each["later"] = [1.5]
        metadata["params"][0][0].append("later")
        next(each for each in metadata["types"] if each["name"] == "Config")["kind"] = "later"

    data = edited(edited(package(*IMAGES), "metadata/0.json", extend), "index.json", lambda i: i.update(later={}))
    with PackageFile(zipped(unzipped(data) | {"later": b""})) as archive:
        ((_, info),) = find_kernel(archive, "alias").holders
    assert (info.registers, info.params[0].type.kind, info.params[0].size) == (32, "untyped", 16)


def test_the_writer_refuses_what_a_reader_would():
    deep = INT
    for _ in range(101):
        deep = pointer(deep)
    with pytest.raises(BuildError, match=r"k\.cu does not fit in a package: the nesting of a type is 101"):
        package(image("sm_90", kernel("k", deep)))


def test_taking_one_kernel_reads_little_beyond_the_directory(tmp_path, monkeypatch):
    images = [image("sm_90", kernel(f"k{n}"), source=f"{n}.cu", content=os.urandom(4000)) for n in range(30)]
    path = saved(tmp_path / "demo.cudaaot", package(*images))
    with PackageFile(path) as archive:
        sizes, pread = [], os.pread
        monkeypatch.setattr(os, "pread", lambda file, size, at: sizes.append(size) or pread(file, size, at))
        assert archive.read(find_kernel(archive, "k7").holders[0][0]) == images[7][1]
    assert 4000 < sum(sizes) < 0.05 * path.stat().st_size


def test_threads_share_an_archive_whose_file_was_replaced(tmp_path):
    images = many(40)
    with PackageFile(saved(tmp_path / "demo", package(*images))) as archive, ThreadPoolExecutor(8) as pool:
        os.replace(saved(tmp_path / "new", package(*IMAGES)), tmp_path / "demo")
        found = pool.map(lambda n: archive.read(find_kernel(archive, f"k{n % 40}").holders[0][0]), range(200))
        assert list(found) == [content for _, content in images] * 5
    with pytest.raises(PackageError, match="is closed"):
        archive.read(images[0][0])


@pytest.mark.parametrize("opener", [PackageFile, open_package])
def test_what_is_no_file_is_refused_without_blocking(opener, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    for name, reason in {"": "a folder", "pipe": "not a regular file", "empty": "empty", "lost": "No such"}.items():
        with pytest.raises(PackageError, match=reason):
            opener(tmp_path / name)


def test_a_bare_image_opens_as_a_package(tmp_path):
    cubin, ptx = cubin_of(KERNELS), ptx_of(KERNELS)
    for source, content in ((saved(tmp_path / "k.cubin", cubin), cubin), (ptx + b"\0", ptx)):
        with open_package(source) as archive:
            assert archive.read(find_kernel(archive, "pad<float,8>").holders[0][0]) == content
    with pytest.raises(PackageError, match="no cudaaot package, cubin, PTX or fatbin"):
        open_package(KERNELS.encode())


@pytest.mark.parametrize("sources", [(), ("k.cu",), ("a.cu", "ops/b.cu"), ("c++/k.cu",)])
def test_sources_and_tools_are_recorded_as_text(sources):
    tools = (Tool("nvcc", (13, 10)), Tool("nvrtc", (13, 10)))
    written = replace(image("sm_90")[0], sources=sources, compilers=tools, assembler=Tool("an unknown one"))
    data = metadata.encode([written])
    labels = [data["images"][0].get(key) for key in ("source", "compiler", "assembler")]
    assert labels == ["+".join(sources) or None, "nvcc 13.10+nvrtc 13.10", "an unknown one"]
    (read,) = metadata.decode(data)
    assert (read.source, read.compilers, read.assembler) == (written.source, tools, written.assembler)
