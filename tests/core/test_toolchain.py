import pytest

from midge.core import toolchain


@pytest.fixture
def read_features(tmp_path, monkeypatch):
    """A function from the text of /proc/cpuinfo to the CPU features, without memoization."""
    monkeypatch.setattr(toolchain, "_CPU_INFO_PATH", tmp_path / "cpuinfo")

    def read_features(text):
        if text is not None:
            (tmp_path / "cpuinfo").write_text(text)
        return toolchain._read_cpu_features.__wrapped__()

    return read_features


def test_cpu_features_are_parsed_for_x86_64_and_arm64(read_features):
    assert read_features("model\t: 85\nflags\t\t: avx2 avx512_vnni\n") == {"avx2", "avx512vnni"}
    assert read_features("processor\t: 0\nFeatures\t: fp asimddp\n") == {"fp", "asimddp"}


def test_cpu_features_without_cpuinfo_come_from_llvm(read_features):
    features = read_features(None)
    assert features and ("avx512vnni" in features) == toolchain.has_host_byte_dot_product()


def test_has_host_byte_dot_product_agrees_with_the_compiler():
    macros = toolchain.compile_sources({"empty.c": ""}, ["-mcpu=native", "-E", "-dM"])
    assert (b"__AVX512VNNI__" in macros) == toolchain.has_host_byte_dot_product()
