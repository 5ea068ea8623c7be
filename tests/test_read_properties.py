"""One table gives the same values in every dialect and at every size."""

import random

import numpy as np
import pytest
from file_reading import read_content

from bandwise._readers import blocks, delimited, file_set, spool
from bandwise._readers.options import ReadOptions

LABELS = ["north", "é", "a,b;c|d e", 'say "x"', "two\nlines"]


def write_random_dialect(seed, row_count):
    """Return a file's bytes, and the label and value of each row that was written to it."""
    rng = random.Random(seed)  # the dialect depends only on the seed
    delimiter, decimal_mark = rng.choice(",;\t| "), rng.choice("..,")
    line_ends = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    quotes_all, label_is_first = rng.random() < 0.3, rng.random() < 0.5
    labels = LABELS[: rng.randint(2, len(LABELS))]
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])
    title = rng.choice([[], ["Survey of 2024", ""], ["# 1, 2, 3", '# 5" nails']])
    footer = rng.choice([[], ["", "Source: a survey"], ["# end"]])
    irregular_rate = rng.choice([0, 0.002, 0.1])

    def format_line(label, number, identifier, padding=""):
        cells = [label, number, identifier] if label_is_first else [identifier, number, label]
        return (delimiter + padding).join(
            '"' + cell.replace('"', '""') + '"'
            if quotes_all or not cell or set(cell) & {delimiter, '"', "\n"}
            else cell
            for cell in cells
        )

    header = format_line("site", "x", "id")
    lines, rows = [*title, header], []
    for index in range(row_count):
        label = labels[index % len(labels)]
        value = rng.gauss(0, 1) * 10.0 ** rng.randint(-8, 8) if index % 17 != 9 else np.nan
        number = rng.choice(["", "NA"]) if np.isnan(value) else repr(value)
        padding = "  " if rng.random() < irregular_rate else ""
        lines.append(format_line(label, number.replace(".", decimal_mark), str(index), padding))
        rows.append((label, value))
        if rng.random() < irregular_rate:
            lines.append(rng.choice(["", "  ", delimiter * 2, "# 7, 8, 9", header]))
    text = "".join(line + rng.choice(line_ends) for line in lines + footer)
    return text.encode(encoding), rows


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("row_count", [40, 2500])
def test_random_dialect_gives_written_values(seed, row_count):
    content, rows = write_random_dialect(seed, row_count)
    np.testing.assert_array_equal(read_content(content, "x")[0]["x"], [value for _, value in rows])
    label = rows[seed % 5][0]
    grouped_values = read_content(content, "x", by="site", label=label)[0]["x"]
    np.testing.assert_array_equal(grouped_values, [value for key, value in rows if key == label])


@pytest.mark.parametrize("seed", range(30, 60))
def test_result_does_not_depend_on_tokenizer(monkeypatch, seed):
    content, _ = write_random_dialect(seed, 150)
    monkeypatch.setattr(delimited, "MIN_BLOCK_BYTES", 100)
    with_arrow = read_content(content)
    monkeypatch.setattr(blocks.BlockTokenizer, "tokenize_block", lambda *arguments: None)
    np.testing.assert_equal(with_arrow, read_content(content))


def test_arrow_tokenizes_rows_between_title_and_footer(monkeypatch):
    record_counts = []
    build_batch = delimited.DelimitedSource._build_batch

    def count_records(source, records, column_indices):
        record_counts.append(len(records))
        return build_batch(source, records, column_indices)

    monkeypatch.setattr(delimited.DelimitedSource, "_build_batch", count_records)
    text = "Title\n\nk,x\n" + '"north",1.5\r\n' * 100_000 + "\nSource: a survey\n"
    assert len(read_content(text, "x")[0]["x"]) == 100_000
    assert 0 < sum(record_counts) < 3000


def test_rows_dropped_by_arrow_are_recovered(monkeypatch):
    read_csv = blocks.csv.read_csv
    monkeypatch.setattr(blocks.csv, "read_csv", lambda *arguments: read_csv(*arguments)[1:])
    assert len(read_content("x\n" + "1.5\n" * 20_000)[0]["x"]) == 20_000


def test_streamed_chunks_are_in_file_order(tmp_path, monkeypatch):
    monkeypatch.setattr(file_set, "MAX_IN_MEMORY_ROW_COUNT", 10)
    monkeypatch.setattr(delimited, "BATCH_ROW_COUNT", 1)
    monkeypatch.setattr(spool, "MEMORY_BUDGET_BYTES", 50_000)
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, start in zip(paths, (0, 10_000), strict=True):
        path.write_text("g,x\n" + "".join(f"{k % 2},{k}\n" for k in range(start, start + 10_000)))
    with file_set.read_files(list(map(str, paths)), ReadOptions(("x",), by="g")) as files:
        chunks = files.build_dataset([0], "1").fold(lambda chunk: [chunk], list.__add__)
    assert len({chunk.key for chunk in chunks}) == len(chunks) > 2
    assert np.concatenate([chunk.values[:, 0] for chunk in chunks]).tolist() == [
        *range(1, 20_000, 2)
    ]
