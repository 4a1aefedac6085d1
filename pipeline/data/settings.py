"""How data is read and split, with the defaults. params.yaml explains each setting."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pipeline.deferred import Code
from pipeline.layout import located
from pipeline.settings import Auto, Seed, between

HeldShare = Annotated[float, between(0, 0.4, "(]")]
USUAL_SIDE, LARGEST_SIDE = 14, 224
SMALL_SIDE = 64  # of the images that are held as float32


@dataclass(frozen=True)
class DataSettings:
    mnist: Annotated[str, lambda where: None if where else "must be bundled, download or a folder"] = "bundled"
    path: str = ""
    label: str = ""
    task: Literal["auto", "classify", "regress", "none"] = "auto"
    embed: Code | str = ""
    text: str = ""
    group: str = "auto"
    time: str = ""
    test_path: str = ""
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    decimal: Literal["auto", ".", ","] = "auto"
    kind: Literal["auto", "image", "series"] = "auto"
    channels: Literal["auto", "first", "last"] = "auto"
    side: Annotated[int, between(5, LARGEST_SIDE)] | Auto = "auto"
    validation: HeldShare = 0.2
    test: HeldShare = 0.2
    seed: Seed = 0

    def __post_init__(self) -> None:
        if self.text and not self.embed:
            raise ValueError("text names the column that embed reads, but embed is empty")

    @property
    def longer_side(self) -> int:
        """A frozen model of the user's runs only once, and so gets the largest images."""
        if self.side != "auto":
            return self.side
        return LARGEST_SIDE if isinstance(self.embed, Code) else USUAL_SIDE

    @property
    def finds_groups(self) -> bool:
        return self.group in ("auto", "")

    @property
    def group_column(self) -> str:
        return "" if self.finds_groups or self.group == "none" else self.group

    @property
    def label_file(self) -> str:
        return self.label if self.label.lower().endswith(".npy") else ""

    def files(self) -> dict[str, str]:
        """The settings that name a file or a folder to read."""
        if not self.path:
            return {} if self.mnist in ("bundled", "download") else {"mnist": self.mnist}
        named = {"path": self.path, "test_path": self.test_path, "label": self.label_file}
        if isinstance(self.embed, str) and self.embed and located(self.embed).is_dir():
            named["embed"] = self.embed
        return {key: typed for key, typed in named.items() if typed}
