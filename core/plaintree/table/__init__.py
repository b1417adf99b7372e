"""Files and records become typed columns; the schema records how."""
