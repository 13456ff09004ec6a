import json
from types import SimpleNamespace

import pytest

from kernelopt.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        data = json.loads(out) if out.startswith("{") else None
        return SimpleNamespace(status=status, out=out, err=err, json=data)

    return command
