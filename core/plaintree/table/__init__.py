"""From a `Table` of raw cells to a numeric `Dataset`: type inference, the schema, and encoding."""
