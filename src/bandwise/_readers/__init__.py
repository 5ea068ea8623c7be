"""Reading of data files. The entry point is `file_set.read_files`.

    formats        a path -> a Source of cells: delimited, json_records, parquet or workbook
    column_parser  cells -> typed columns, using number_formats and time_formats
    screening      total rows and missing-value codes
    partition      one file's columns, stored by group
    file_set       all files, as Datasets

This module imports nothing, so that the command can import `options` without NumPy or Arrow.
"""
