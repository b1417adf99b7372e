"""Bytes to a `Table`: CSV, xlsx, Parquet and JSON files."""
