"""The benchmark harness: its arithmetic, its refusal of wrong answers, and one case end to end."""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import operators
from bench.accuracy import relative_error
from bench.cases import ENGINE, Row
from bench.report import read_rows, table, write_rows


def row(case, engine, ms, error=0.0):
    return Row(case, "suite", engine, "cpu", "fp32", ms=ms, build_s=1.0, error=error, bound=1e-4)


def test_relative_error_is_infinite_for_what_cannot_be_compared():
    assert relative_error([3.0, 5.0], [3.0, 4.0]) == pytest.approx(0.2)
    assert relative_error([np.nan, 4.0], [3.0, 4.0]) == math.inf
    assert relative_error([[3.0, 4.0]], [3.0, 4.0]) == math.inf


def test_geometric_mean_leaves_out_wrong_answers():
    ours = [row("a", ENGINE, 1.0), row("b", ENGINE, 1.0), row("c", ENGINE, 0.001, error=1.0)]
    text = table([*ours, row("a", "peer", 2.0), row("b", "peer", 8.0), row("c", "peer", 1.0)])
    assert "4.00x of 2" in text
    assert "0.001 (WRONG)" in text


def test_rows_survive_json(tmp_path):
    write_rows([row("a", ENGINE, 1.5), row("b", ENGINE, 2.0, error=math.inf)], tmp_path / "rows.json")
    right, wrong = read_rows(tmp_path / "rows.json")
    assert right == row("a", ENGINE, 1.5)
    assert not wrong.correct


def test_one_case_beside_a_peer(device, tmp_path):
    case, peer = {"cpu": ("minilm 1x16", "onnxruntime"), "cuda": ("minilm 1x32", "eager_graph")}[device]
    output = tmp_path / "rows.json"
    command = [sys.executable, "-m", "bench", device, "--cases", case, "--peers", peer, "--output", output]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    rows = json.loads(output.read_text())
    assert [(row["case"], row["engine"]) for row in rows] == [(case, ENGINE), (case, peer)]
    assert all(row["ms"] > 0 and row["error"] <= row["bound"] for row in rows)


def test_every_operator_case_runs_right_beside_pytorch(device, monkeypatch):
    monkeypatch.setattr(operators, "BURST_SECONDS", 0)
    arguments = argparse.Namespace(device=device, peer="pytorch", threads=1, rounds=1)
    results = [operators.measure(case.name, case, arguments) for case in operators.cases(operators.SCALES["tiny"])]
    assert len(results) > 100
    assert [result.name for result in results if not result.is_right] == []
