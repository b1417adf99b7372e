"""Drawing, in a child process. The serving process imports this module, so matplotlib is loaded only within a task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plaintree.analysis import Findings
from plaintree.explain.examples import ExampleListing, example_rows
from plaintree.explain.pictures.options import PictureListing, PictureName, PictureOptions
from plaintree.fitting import FitSpec, read_dataset
from plaintree.table.dataset import Dataset
from plaintree.table.limits import Limits
from plaintree.table.table import Table
from plaintree_service.models.packing import ModelSource, unpack
from plaintree_service.runtime.child import Parent

if TYPE_CHECKING:
    from plaintree.explain.pictures.gallery import Gallery


@dataclass(frozen=True)
class StoredVersion:
    """What drawing needs. The training table is fetched from the parent only for a picture that shows rows."""

    source: ModelSource
    dataset: str | None
    spec: dict[str, Any] | None
    limits: Limits
    findings: Findings
    """The newest of each kind."""

    def gallery(self, parent: Parent) -> "Gallery":
        from plaintree.explain.pictures.gallery import Gallery

        def load_rows() -> Dataset:
            return read_dataset(Table.load(parent.ask(self.dataset)), FitSpec.model_validate(self.spec), self.limits)

        return Gallery(unpack(self.source), load_rows if self.dataset else None, self.findings.reliability)


def list_pictures(parent: Parent, stored: StoredVersion) -> PictureListing:
    return stored.gallery(parent).listing()


def draw(parent: Parent, stored: StoredVersion, name: PictureName, options: PictureOptions) -> str:
    return stored.gallery(parent).draw(name, options).svg


def list_examples(parent: Parent, stored: StoredVersion) -> ExampleListing:
    return example_rows(unpack(stored.source), Table.load(parent.ask(stored.dataset)))


def write_card(parent: Parent, stored: StoredVersion, name: str, facts: dict[str, str], table: str) -> str:
    from plaintree.explain.card import model_card

    return model_card(stored.gallery(parent), name, facts, table, stored.findings.stability, stored.findings.comparison)
