"""Files of format 2 must always open with the values that they had when they were written.

Never rewrite a file in `fixtures`, or its entry in `values-v2.json`.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bandwise as bw
from bandwise._models.serialization import MODEL_CODECS

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED_BY_NAME = json.loads((FIXTURES / "values-v2.json").read_text())


@pytest.mark.parametrize("name", EXPECTED_BY_NAME)
def test_format_2_file_loads_with_its_stored_values(name):
    density, expected = bw.load(FIXTURES / name), EXPECTED_BY_NAME[name]
    points = np.array(expected["points"])
    assert (density.method, density.n) == (expected["method"], expected["n"])
    assert [note.message for note in density.notes] == expected["notes"]
    assert_allclose(density.bandwidth.h, expected["h"], rtol=1e-12)
    assert_allclose(density.n_eff, expected["n_eff"], rtol=1e-12)
    assert_allclose(density.support, np.array(expected["support"], float), rtol=1e-12)
    assert_allclose(np.ravel(density.atoms), expected["atoms"], rtol=1e-12)
    assert_allclose(density.pdf(points), expected["pdf"], rtol=1e-4)
    assert_allclose(density.cdf(points), expected["cdf"], atol=1e-4)
    if "band" in expected:
        assert_allclose(density.band(points), expected["band"], rtol=1e-4)


def test_every_model_tag_has_a_fixture():
    contents = b""
    for path in FIXTURES.glob("*-v2.bw"):
        with zipfile.ZipFile(path) as archive:
            contents += b"".join(map(archive.read, archive.namelist()))
    assert [tag for tag in MODEL_CODECS if f'"{tag}"'.encode() not in contents] == []
