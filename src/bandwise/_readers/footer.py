"""Detection of the remarks and summary statistics that end a table."""

import re
from collections.abc import Iterator

from bandwise._errors import BandwiseError
from bandwise._readers.cell_patterns import is_text
from bandwise._readers.layout import Layout
from bandwise._readers.records import Record

FOOTER_SEARCH_ROW_COUNT = 50  # heuristic: well above the length of a block of summaries
# These two are also used as RE2 patterns. A possible total is verified by its values.
EXPLICIT_TOTAL = re.compile(r"(?i:(?:grand|sub)?[ -]?totals?:?)")
POSSIBLE_TOTAL = re.compile(r"(?i:(?:.* )?(?:grand|sub-?)?totals?(?:[ :].*)?|sum:?|all)")


def _compile_labels(labels: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)(?:{labels})\.? ?(\(.*\))? ?[:=]?")


_STATISTIC_LABEL = _compile_labels(
    r"((grand|sub)[ -]?)?(totals?|sum|mean|average)|total(?-i: [a-z]+)|all|avg|median|variance"
    r"|count|m(in|ax)imum|(st|std|standard)[. _]*(dev(iation)?|err(or)?)(\.?[sp])?"
)
# These are also names of people, regions and grades.
_AMBIGUOUS_LABEL = _compile_labels(r"min|max|n|s\.?d|s\.?e|sem|std|var")
# These name a statistic only below one of the others.
_SECONDARY_LABEL = _compile_labels(r"mode|range|iqr|q[1-3]|cv|skew(ness)?|kurtosis|[0-9]{1,2} ?%")
_REMARK_START = re.compile(
    r"[#(*`=-]|//|.*:|\S+ \S+ \S|(?i:end\b|(rows|records|count)$)|[0-9,]+ (rows|records)"
)


def count_footer_records(records: list[Record], layout: Layout) -> int:
    """Return how many of a table's last `records` are remarks and summaries."""
    indices = _find_statistics(records, layout)
    start = next((i for i in indices if _is_certain_summary(records, i, layout)), len(records))
    while start > 1 and _is_remark(records, start - 1, layout):
        start -= 1
    if start in indices and start - 1 in indices and not _follows_first_blank(records, start):
        raise BandwiseError(
            f"It is unclear whether the row {records[indices[0]].quote_cells()} is data, or a "
            f"summary like {records[start].quote_cells()} below it. If it is a summary, pass "
            f"--footer {len(records) - indices[0]}; if it is data, pass --footer "
            f"{len(records) - start}."
        )
    return len(records) - start


def describe_ambiguous_summary_rows(
    last_rows: list[Record], footer_size: int, layout: Layout
) -> Iterator[str]:
    """Yield a note if one of the first or last rows of data is labeled like a summary."""
    if indices := _find_statistics(last_rows, layout):
        yield (
            f"read the row {last_rows[indices[0]].quote_cells()} as data, though its label could "
            "name a summary (to end the table above it, pass --footer "
            f"{len(last_rows) - indices[0] + footer_size})"
        )
        return
    first_footer_line = last_rows[-1].line + 1 if last_rows else 0
    for row in [row for row in layout.sample if row.line < first_footer_line] + last_rows:
        label = row.filled_cells[0]
        if _STATISTIC_LABEL.fullmatch(label) and not POSSIBLE_TOTAL.fullmatch(label):
            yield (
                f"read the row {row.quote_cells()} as data, though its label suggests a summary "
                "(--footer N leaves out the last N rows)"
            )
            return


def _find_label(record: Record) -> str:
    """Return the first cell that could name a statistic, or an empty string."""
    labels = (
        cell
        for cell in record.cells
        if _STATISTIC_LABEL.fullmatch(cell) or _AMBIGUOUS_LABEL.fullmatch(cell)
    )
    return next(labels, "")


def _find_statistics(records: list[Record], layout: Layout) -> list[int]:
    """Return the indices of labeled statistics in the final run of possible footer records."""
    indices: list[int] = []
    for index in range(len(records) - 1, 0, -1):
        if _has_unique_label(records, index, layout):
            indices.insert(0, index)
        elif not (_is_remark(records, index, layout) or _continues_summary(records, index, layout)):
            break
    return indices


def _has_unique_label(records: list[Record], index: int, layout: Layout) -> bool:
    """Return whether a record has a label such as "Mean" that no earlier row has."""
    if not (label := _find_label(records[index])):
        return False
    other_rows = records[:index] + [row for row in layout.sample if row.line != records[index].line]
    return not any(label in row.cells for row in other_rows)


def _continues_summary(records: list[Record], index: int, layout: Layout) -> bool:
    """Return whether a record without a label may continue the summaries above it."""
    summary = next((record for record in reversed(records[:index]) if _find_label(record)), None)
    if summary is None:
        return False
    if len(layout.names) == 1:
        return summary is records[index - 1]
    label_column = [summary.cells.index(_find_label(summary))]
    if label := "".join(records[index].get_cells(label_column)):
        return bool(_SECONDARY_LABEL.fullmatch(label))
    return 2 * sum(any(row.get_cells(label_column)) for row in layout.sample) > len(layout.sample)


def _is_certain_summary(records: list[Record], index: int, layout: Layout) -> bool:
    record = records[index]
    label = _find_label(record)
    is_among_values = record.cells.index(label) in layout.value_columns
    is_leading = record.cells[0] in (label, "")  # in a later column, "Average" may be a grade
    return (
        (is_leading and bool(_STATISTIC_LABEL.fullmatch(label)))
        or (is_among_values and layout.has_values(record))
        or _follows_first_blank(records, index)
    )


def _follows_first_blank(records: list[Record], index: int) -> bool:
    has_earlier_blank = any(record.follows_blank for record in records[1:index])
    return index > 1 and records[index].follows_blank and not has_earlier_blank


def _is_remark(records: list[Record], index: int, layout: Layout) -> bool:
    record = records[index]
    if record.has_hash_prefix and layout.is_comment_or_header(record):
        return True
    if not is_text(record.filled_cells[0]):
        return False
    is_prose = bool(_REMARK_START.match(record.cells[0]))
    if len(layout.names) == 1:
        return is_prose or record.follows_blank
    if layout.dialect.delimiter == " " and all(map(is_text, record.cells)):
        return True  # spaces split a sentence into any number of cells
    is_remark = is_prose or 0 in layout.value_columns
    if len(record.cells) <= max(layout.value_columns, default=0):
        return is_remark or not layout.has_values(record)
    return is_remark and len(record.filled_cells) == 1
