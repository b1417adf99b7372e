"""The migration that gives each logged row its outputs."""

from contextlib import closing
from datetime import datetime, timedelta

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from plaintree.explain.predictor import Predictor
from plaintree_service.database import tables
from plaintree_service.database.engine import Database
from plaintree_service.models import store
from tests.support import fit_mixed, mixed_rows


def test_rows_logged_before_it_get_the_outputs_that_the_model_gave(database_url):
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
        store.add(connection, "id", "m", 1, promote=False, description={"algorithm": "cart"})
        place = {"version_id": "id", "prediction_id": "p", "shadow": False}
        entries = [
            place
            | {"at": datetime(2026, 1, 1) + timedelta(seconds=index // 7 / 2), "position": index, "answer": answer}
            for index, answer in enumerate(answers)
        ]
        connection.execute(sa.insert(sa.Table("logged_rows", sa.MetaData(), autoload_with=connection)), entries)

    with closing(Database(database_url)) as database:
        database.write_now(log_in_released_tables)
        database.migrate()
        query = sa.select(tables.logged_rows.c["outputs", "answer"]).order_by(tables.logged_rows.c.position)
        stored = database.read_now(lambda connection: connection.execute(query).all())
    assert list(map(tuple, stored)) == list(zip(outputs, answers, strict=True))
