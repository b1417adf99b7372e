"""The migrations that give each logged row its outputs, and put the rows into blocks."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from plaintree.explain.predictor import Predictor
from plaintree_service.database import tables
from plaintree_service.database.engine import Database
from plaintree_service.models import store
from plaintree_service.monitoring import blocks, log_store
from tests.support import fit_mixed, mixed_rows


def time_of(index):
    """Each kind of target has seconds of its own, as it would have a version."""
    return datetime(2026, 1, 1, index // 1100, tzinfo=UTC) + timedelta(seconds=index // 7 / 3)


def test_rows_logged_before_them_stay_whole_and_get_the_outputs_that_the_model_gave(database_url):
    rows, answers, outputs = mixed_rows(1100, seed=0), [], []
    for target in ("late", "grade", "score", ["spend", "score"], ["late", "large"]):
        predictor = Predictor(fit_mixed(rows, target))
        predictions = predictor.predict(rows)
        answers += predictor.answers(predictions)
        outputs += predictions.outputs.tolist()

    def log_in_released_tables(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "plaintree_migrations:.")
        command.upgrade(config, "0002")
        fields = {"promote": False, "description": {"algorithm": "cart"}, "idempotency_key": "k", "dataset": "d"}
        sizes = dict.fromkeys(("n_rows", "n_columns", "n_bytes"), 1)
        connection.execute(
            sa.insert(tables.datasets).values(id="d", inline=True, created_at=tables.now(), contents={}, **sizes)
        )
        store.add(connection, "id", "m", 1, **fields)
        place = {"version_id": "id", "prediction_id": "p", "shadow": False}
        entries = [
            place
            | {"at": time_of(index).replace(tzinfo=None), "position": index, "answer": answer}
            | {"row_id": str(index), "inputs": rows[index % 1100] if index % 3 else None}
            for index, answer in enumerate(answers)
        ]
        connection.execute(sa.insert(sa.Table("logged_rows", sa.MetaData(), autoload_with=connection)), entries)

    with closing(Database(database_url)) as database:
        database.write_now(log_in_released_tables)
        database.migrate()
        query = sa.select(tables.log_blocks).order_by(tables.log_blocks.c.position)
        stored = database.read_now(lambda connection: connection.execute(query).mappings().all())
        assert database.read_now(log_store.count_logged, "m", ["0", "5499", "5500"]) == 2
        owners = database.read_now(
            lambda connection: connection.scalars(sa.select(tables.versions.c.idempotency_owner)).all()
        )
    assert owners == ["(service)"]
    assert [
        (blocks.as_time(key.at), key.position, row_id, *contents, numbers)
        for block in stored
        for key, row_id, contents, numbers in zip(
            blocks.row_keys(block),
            block["row_ids"],
            blocks.inputs_and_answers(block),
            blocks.row_outputs(block).tolist(),
            strict=True,
        )
    ] == [
        (time_of(index), index, str(index), rows[index % 1100] if index % 3 else None, answer, outputs[index])
        for index, answer in enumerate(answers)
    ]
