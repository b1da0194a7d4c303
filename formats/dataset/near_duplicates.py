"""The near-duplicate statistics in dataset.json, and the report's examples."""

from msgspec import UNSET, Struct, UnsetType


class Twins(Struct):
    """The identities of a sample in the input's test or validation split, and of a near-duplicate in its train."""

    split: str
    identity: str
    twin_in_train: str


class NearDuplicates(Struct):
    """Counted over the checked samples, before any near-duplicate was dropped."""

    sets: int = 0
    samples: int = 0
    sets_with_different_labels: int = 0
    #: Sets that would have crossed splits. Where splits are drawn, it is the number to expect.
    would_cross: int = 0
    #: By the input's split: its samples that share a set with one of its training samples.
    twins_in_train: dict[str, int] = {}
    #: Pictures that resemble so many others that only close copies of them are found.
    too_uniform: int = 0
    #: Pictures with too little in them to compare.
    blank: int = 0
    #: Only a dry run lists them.
    pairs: list[Twins] | UnsetType = UNSET

    def are_many_too_uniform(self, inputs: int) -> bool:
        """Any large dataset has a few such pictures, such as horizons."""
        return 10 * self.too_uniform >= inputs


class Member(Struct, frozen=True):
    """A sample of a set that the report shows. It may be left out, so its image is read from the input."""

    labels: list[str]
    identity: str
    given_split: str | None
    path: str
    offset: int
    length: int
    codec: int
    size: int


class ExampleSet(Struct, frozen=True):
    members: list[Member]
    samples: int
    labels_differ: bool
