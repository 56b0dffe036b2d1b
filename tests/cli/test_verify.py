import json

from projects import run_cli
from readers import unzipped, zipped
from samples import image, kernel, package, saved

IMAGES = [image(target, kernel("k")) for target in ("sm_80", "sm_90")]


def test_a_whole_package_passes(tmp_path):
    path = saved(tmp_path / "p", package(*IMAGES))
    assert run_cli("verify", path).stdout == f"{path} is whole: 2 images checked\n"
    report = json.loads(run_cli("verify", path, "--json").stdout)
    assert report == {"package": str(path), "name": "demo", "version": "1.0", "image_count": 2}


def test_damage_is_named(tmp_path):
    data = package(*IMAGES)
    member = f"images/{IMAGES[1][0].sha256}.zst"
    frame = unzipped(data)[member]
    result = run_cli("verify", saved(tmp_path / "p", data.replace(frame, frame[:-1] + bytes([frame[-1] ^ 1]))))
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert member in result.stderr


def test_a_repacked_package_fails(tmp_path):
    result = run_cli("verify", saved(tmp_path / "p", zipped(unzipped(package(*IMAGES)))))
    assert result.returncode == 1
    assert "repacked" in result.stderr
