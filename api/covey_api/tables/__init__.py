"""Reads the input file of a batch, and writes its result table."""

from covey_api.tables.reading import read_table
from covey_api.tables.rows import Cell, Row, Table
from covey_api.tables.writing import MEDIA_TYPES, XLSX_MAX_ROWS, csv_lines, write_table

__all__ = ["MEDIA_TYPES", "XLSX_MAX_ROWS", "Cell", "Row", "Table", "csv_lines", "read_table", "write_table"]
