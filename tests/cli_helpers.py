"""Helpers that run the command in this process."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from bandwise._cli import main

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"


def run_command(*arguments, status=0, **settings):
    invocation = CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False, **settings
    )
    assert invocation.exit_code == status, invocation.output
    return invocation


def run_json_command(*arguments, **settings):
    lines = run_command(*arguments, "--json", **settings).stdout.splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def read_penguins(column):
    with PENGUINS.open() as file:
        return np.array(
            [float(row[column].replace("NA", "") or "nan") for row in csv.DictReader(file)]
        )


def write_csv(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path
