"""Reads every file under a folder with pyarrow, and prints each table's row count as JSON."""

import collections
import json
import pathlib
import sys

import pyarrow
import pyarrow.dataset
import pyarrow.parquet

root = pathlib.Path(sys.argv[1])
rows = collections.Counter()
for path in (path for path in root.rglob("*") if path.is_file()):
    table = pyarrow.parquet.read_table(path)
    table.validate(full=True)
    assert table.schema.field("ts").type == pyarrow.timestamp("us", tz="UTC"), path
    assert table["recording_id"].null_count == 0, path
    rows[path.relative_to(root).parts[1]] += table.num_rows
for name, count in rows.items():
    whole = pyarrow.dataset.dataset(root / "v1" / name, partitioning="hive").to_table()
    assert whole.num_rows == count, name
    assert set(whole["host"].to_pylist()) == {sys.argv[2]}, name
print(json.dumps(rows))
