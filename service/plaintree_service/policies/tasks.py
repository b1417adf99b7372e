"""Previewing a policy on a table, in a child process."""

from pathlib import Path

from plaintree.explain.preview import Preview, preview_on_table
from plaintree.predict.policy import Decider
from plaintree.table.table import Table
from plaintree_service.models.packing import ModelSource, unpack
from plaintree_service.policies.store import StoredPolicy
from plaintree_service.runtime.child import Parent


def preview_table(_: Parent, source: ModelSource, stored: StoredPolicy, table: Path, in_sample: bool) -> Preview:
    return preview_on_table(Decider(unpack(source), stored.policy), Table.load(table), in_sample=in_sample)
