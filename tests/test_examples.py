import json
import subprocess
import sys

import openpyxl

from tests.harness.deployment import clean_environment
from tests.harness.services import ROOT


def demo(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name / "demo.py", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_batch_story_pays_for_each_row_once(tmp_path):
    assert "300 answers for 300 rows" in demo("tickets", 300, tmp_path)
    rows = list(openpyxl.load_workbook(tmp_path / "sorted.xlsx").active.values)
    assert [row[:5] for row in (rows[0], rows[4], rows[12])] == [
        ("Ticket", "Message", "team", "urgent", "status"),
        ("000003", "Colis non reçu", "shipping", False, "succeeded"),
        ("000011", "Colis non reçu", "other", False, "succeeded"),
    ]


def test_the_pipeline_reads_every_line_once():
    output = json.loads(demo("pipeline", "--json"))["output"]
    lines = {path.stem: path.read_text().count("\n") for path in (ROOT / "examples/licences/documents").iterdir()}
    assert output["documents"] == {name: f"{count} lines" for name, count in lines.items()}
    assert output["overall"] == f"{sum(lines.values())} lines"
