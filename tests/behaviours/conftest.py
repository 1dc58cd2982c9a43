import pytest

import midge as api


@pytest.fixture
def create_lamp(tmp_path):
    """Return a function that writes `midge new`'s behaviour, with text replaced in its files."""

    def create_directory(*replacements):
        directory = tmp_path / "lamp"
        paths = [path for path in api.create_behaviour(directory) if path.suffix != ".onnx"]
        for old, new in replacements:
            (path,) = (path for path in paths if old in path.read_text())
            path.write_text(path.read_text().replace(old, new, 1))
        return directory

    return create_directory
