"""Print the results of a quality benchmark as a Markdown table."""


def print_row(*cells):
    """Print one row. Floats get three decimals."""
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_table(header, rows=()):
    """Print a blank line, the header, and each row as soon as `rows` yields it."""
    print()
    print_row(*header)
    print_row(*["---"] * len(header))
    for row in rows:
        print_row(*row)
