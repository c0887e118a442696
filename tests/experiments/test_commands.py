from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.samples import record
from valle import ValleError
from valle.cli.main import app


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        (["translate", "in.wav", "--to", "de"], "in.de.wav"),
        (["translate", "in.wav", "--to", "de"], "in.de.txt"),
        (["adapt", "in.wav", "-o", "mine.safetensors"], "mine.safetensors"),
    ],
    ids=str,
)
def test_no_command_replaces_a_file_that_valle_did_not_generate(project, arguments, file):
    Path(file).write_bytes(content := Path(record("in.wav", 1.5)).read_bytes())
    with pytest.raises(ValleError, match=f"{file} exists"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert Path(file).read_bytes() == content
