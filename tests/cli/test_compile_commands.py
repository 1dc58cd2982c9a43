import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from compiler.models import ModelBuilder, compute_float_outputs, compute_snr_db
from midge.compiler.cluster.harness import Harness
from midge.compiler.network import Network
from midge.compiler.samples import open_samples
from midge.core.outputs import open_output_directory
from midge.gap8.elf import Executable

HOSTILE = '*/ #error "$name" \\\n??/ %s {0} \x1b[2J é'


@pytest.fixture
def net(midge):
    m = ModelBuilder()
    x = m.Relu(m.add_conv(m.add_input("n", 1, 12, 16), 1, 8, name=HOSTILE))
    model = m.build_model([m.add_conv(x, 8, 3), m.GlobalAveragePool(x)])
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    onnx.save(model, "net.onnx")
    np.save("x.npy", m.rng.random((5, 1, 12, 16), np.float32))
    Path("frames").mkdir()
    for index in range(3):
        Image.fromarray(m.rng.integers(0, 256, (30, 40, 3), np.uint8)).save(f"frames/{index}.png")
    return model


def test_run_on_stack_writes_every_output(midge, net):
    status, out, _ = midge(
        "run", "net.onnx", "--input", "x.npy", "--out", "y.npy", "--target", "gap8", "--json"
    )
    assert status == 0 and json.loads(out)["outputs"] == ["y.npy", "y.1.npy"]
    for expected, name in zip(
        compute_float_outputs(net, [np.load("x.npy")]), ("y.npy", "y.1.npy"), strict=True
    ):
        assert (
            np.load(name).shape == expected.shape and compute_snr_db(expected, np.load(name)) > 30
        )
    profiled = json.loads(midge("profile", "net.onnx", "--json")[1])
    assert profiled["cycles"] == pytest.approx(json.loads(out)["cycles"], rel=0.01)
    assert sum(layer["cycles"] for layer in profiled["layers"]) == profiled["cycles"]
    assert profiled["macs"] == 10 * 14 * 8 * 9 + 8 * 12 * 3 * 72


def test_run_matches_arrays_to_inputs_by_name(midge):
    m = ModelBuilder()
    onnx.save(m.build_model(m.Sub(m.add_input(1, 6), m.add_input(1, 6))), "net.onnx")
    first, second = m.rng.random((2, 9, 6))
    np.savez("x é.npz", x1=np.asfortranarray(second), x0=first.astype(">f8"))
    assert midge("run", "net.onnx", "--input", "x é.npz", "--out", "y.npz")[::2] == (0, "")
    assert np.load("y.npz")["0_Sub0_0"] == pytest.approx(first - second, abs=0.02)


def test_run_refuses_input_in_other_units_unless_limit_is_lowered(midge, net, caplog):
    np.save("bytes.npy", np.uint8(255 * np.load("x.npy")))
    arguments = ("--calibrate", "x.npy", "--input", "bytes.npy", "--out", "y.npy")
    status, _, err = midge("run", "net.onnx", *arguments)
    assert status == 2 and "its range is 0 to 1, so it is clipped" in err
    assert not list(Path().glob("y*"))
    status, _, _ = midge("run", "net.onnx", *arguments, "--min-snr-db", "-5")
    assert status == 0 and "outside 0 to 1 and was clipped" in caplog.text


def test_run_without_overwrite_keeps_existing_output(midge, net):
    Path("y.npy").write_text("mine")
    status, _, err = midge("run", "net.onnx", "--input", "x.npy", "--out", "y.npy")
    assert (status, Path("y.npy").read_text()) == (2, "mine") and "--overwrite" in err


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: np.save("x.npy", np.zeros((1, 12, 16, 1))), "does not match"),
        (lambda: np.save("x.npy", np.full((1, 1, 12, 16), np.nan)), "finite"),
        (lambda: np.save("x.npy", np.array([print], object)), "not a valid .npy"),
        (lambda: Path("x.npy").write_bytes(b""), "is empty"),
        (lambda: Path("x.npy").write_text("0.5,0.25\n"), "not a valid .npy"),
        (lambda: Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:300]), "not a valid .npy"),
        (lambda: Path("net.onnx").write_bytes(Path("net.onnx").read_bytes()[:300]), "truncated"),
        (lambda: Path("net.onnx").write_bytes(b""), "is empty"),
        (lambda: Path("net.onnx").unlink(), "no such file"),
    ],
)
def test_run_on_invalid_file_prints_one_line(midge, net, write, message):
    write()
    status, out, err = midge("run", "net.onnx", "--input", "x.npy", "--out", "y.npy")
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


@pytest.mark.slow
def test_profile_with_calibration_reports_snr_and_plots(midge, net):
    status, out, _ = midge(
        "profile", "net.onnx", "--calibrate", "frames", "--plot", "p.png", "--json"
    )
    assert status == 0 and all(30 < layer["snr_db"] < 70 for layer in json.loads(out)["layers"])
    assert Image.open("p.png").width > 500
    assert "\x1b" not in midge("profile", "net.onnx")[1]


def test_compile_without_ranges_asks_for_calibration(midge, net):
    status, _, err = midge("compile", "net.onnx", "--out", "app")
    assert status == 2 and "--calibrate" in err and not Path("app").exists()


def test_compile_self_test_checksums_match_emulator(midge, net):
    assert (
        midge("compile", "net.onnx", "--calibrate", "frames", "--out", "app", "--name", "eye")[0]
        == 0
    )
    texts = {path.name: path.read_text() for path in Path("app").rglob("*.[ch]")}
    assert set(texts) == {"eye.h", "eye.c", "eye_pmsis.h", "eye_pmsis.c", "eye_self_test.c"}
    assert not any("#error" in text or "$" in text or not text.isascii() for text in texts.values())

    expected = [int(word, 16) for word in re.findall("0x[0-9a-f]{8}", texts["eye_self_test.c"])]
    network = Network(Path("net.onnx"), open_samples([Path("frames")]))
    sizes = (
        int(re.search(f"EYE_{x} (\\d+)", texts["eye.h"])[1])
        for x in ("LAYERS", "L1_BYTES", "L2_BYTES")
    )
    harness = Harness(network.inputs, network.outputs, *sizes)
    saved = Executable(Path("app/eye.elf").read_bytes())
    assert (
        harness.run_program(
            harness.load_inputs(saved.image, [], with_checksums=True)
        ).layer_checksums.tolist()
        == expected
    )


@pytest.mark.slow
def test_compile_prints_normalization_and_accuracy(midge, net):
    arguments = ("compile", "net.onnx", "--calibrate", "frames", "--out", "app", "--overwrite")
    status, out, _ = midge(*arguments)
    assert status == 0 and "black 0, white 1, mean 0, std 1 (assumed)" in out
    assert len(re.findall(r"\d dB \(overall", out)) == 2
    record = json.loads(midge(*arguments, "--mean", "0.5", "--std", "0.25", "--json")[1])
    assert len(record["snr_db"]) == 2 and all(25 < snr_db < 70 for snr_db in record["snr_db"])
    assert record["accuracy"]["normalization"]["std"] == [0.25]
    scale = re.search(r"INPUT0_SCALE (\S+)f", Path("app/network.h").read_text())[1]
    assert float(scale) == pytest.approx(4 / 255)


def test_compile_refuses_output_that_another_command_holds(midge, net):
    with open_output_directory(Path("app"), False, []):
        status, _, err = midge("compile", "net.onnx", "--calibrate", "x.npy", "--out", "app")
    assert status == 2 and "in use by another midge command" in err


@pytest.mark.slow
def test_compile_after_kill_succeeds_and_removes_leftovers(midge, net):
    script = (
        "import os, sys; from midge.cli import main; from midge.compiler import file_api\n"
        "def export(network, inputs, directory, name):\n"
        "    (directory / 'network.o').write_text('partial'); os.kill(os.getpid(), 9)\n"
        "file_api.export_network, file_api.profile_network = export, lambda *_: None; main()"
    )
    arguments = ("compile", "net.onnx", "--calibrate", "x.npy", "--out", "app")
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -signal.SIGKILL
    assert list(Path("app").glob(".partial-*"))
    assert midge(*arguments)[0] == 0
    assert Path("app/network.o").read_bytes()[:4] == b"\x7fELF"
    assert not list(Path().rglob(".partial-*"))


def test_compile_replaces_export_without_manifest_and_keeps_other_files(midge, net):
    Path("app").mkdir()
    Path("app/network.h").write_text("/* my own header */")
    arguments = ("compile", "net.onnx", "--calibrate", "x.npy", "--out", "app", "--overwrite")
    assert "the result would replace it" in midge(*arguments)[2]
    header = "/* network: a network for the GAP8's cluster, generated by midge. */"
    Path("app/network.h").write_text(header)
    for name in ("network.o", "network_l3.bin", "main.c"):
        Path("app", name).write_text("old")
    assert midge(*arguments)[0] == 0
    assert Path("app/main.c").read_text() == "old" and not Path("app/network_l3.bin").exists()


def test_run_refuses_to_replace_its_input(midge, net):
    status, _, err = midge("run", "net.onnx", "--input", "x.npy", "--out", "x.npy", "--overwrite")
    assert status == 2 and "would replace this input" in err


@pytest.mark.slow
def test_export_checks_accuracy_before_writing(midge):
    status, _, err = midge("export", "follow", "--out", "app", "--min-snr-db", "60")
    assert status == 2 and "under the limit of 60 dB" in err and not Path("app").exists()
