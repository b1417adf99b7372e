"""Every picture of a model, by name."""

from plaintree.errors import InputError
from plaintree.explain.pictures.kinds import KINDS, Kind
from plaintree.explain.pictures.material import Material
from plaintree.explain.pictures.options import PictureInfo, PictureListing, PictureName, PictureOptions
from plaintree.explain.pictures.style import house_style
from plaintree.explain.pictures.svg import Picture


class Gallery(Material):
    def listing(self) -> PictureListing:
        return PictureListing(
            pictures=[
                PictureInfo(name=name, summary=kind.summary, options=kind.options.split())
                for name, kind in KINDS.items()
                if not self._lack(kind)
            ],
            features=[self.model.schema.features[feature].name for feature in self.ranked_features],
            oblique_nodes=self.oblique_nodes,
        )

    def draw(self, name: str, options: PictureOptions | None = None) -> Picture:
        if name not in KINDS:
            raise InputError.about("picture", f"There is no picture {name}. Choose one of {', '.join(KINDS)}.")
        kind, chosen = KINDS[PictureName(name)], (options or PictureOptions()).model_dump(exclude_none=True)
        if stray := chosen.keys() - kind.options.split():
            others = f"Its options are {', '.join(kind.options.split())}." if kind.options else "It takes none."
            raise InputError.about(min(stray), f"The picture {name} has no option {min(stray)}. {others}")
        if lack := self._lack(kind):
            raise InputError(f"The picture {name} needs {lack}.")
        with house_style():
            return kind.draw(self, **chosen)

    def _lack(self, kind: Kind) -> str | None:
        return next((need.what for need in kind.needs if not need.is_met(self)), None)
