"""Previewing a policy on a table, in a child process."""

from pathlib import Path

from plaintree.explain.preview import Preview, preview_on_table
from plaintree.predict.policy import Decider, Policy
from plaintree.table.table import Table
from plaintree_service.models.packing import ModelSource, unpack
from plaintree_service.runtime.child import Parent


def preview_table(_: Parent, source: ModelSource, policy: bytes, table: Path, in_sample: bool) -> Preview:
    decider = Decider(unpack(source), Policy.model_validate_json(policy))
    return preview_on_table(decider, Table.load(table), in_sample=in_sample)
