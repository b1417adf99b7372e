"""CSV, xlsx, Parquet and JSON files to a `Table`, and a scored table back to CSV or xlsx."""
