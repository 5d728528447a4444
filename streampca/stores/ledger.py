"""The ledger of a state or of codes: which rows it has taken in, and from which inputs."""

import json
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from streampca.core.serialization import digest
from streampca.dataset.keys import KeyLabel
from streampca.stores.segments import Segment


class Digest(NamedTuple):
    """Sums of hashes of an input's first rows. Each row's position is mixed in, so order matters."""

    values: int = 0
    keys: int = 0  # 0 for rows without keys
    rounded: int = 0  # of the values in float32
    others: int = 0  # of their weights or, for codes, their labels beside the key


class Settled(NamedTuple):
    """The first rows of an array that may grow. They lie in files that growing leaves alone."""

    rows: int
    stamp: str  # of those files
    digest: Digest


@dataclass(frozen=True, kw_only=True)
class LedgerEntry:
    """The rows from `start` to `stop` of one input. An input that has grown has an entry for each growth."""

    number: int  # by which the row index and the groups refer to it
    label: str
    file: str | None  # its resolved path or URL; None for a Python object, or once it holds other rows
    member: str  # what tells its array from the file's others
    stamp: str | None  # of its files, as they were before they were read
    asked: str  # the options that picked it from its file
    start: int
    stop: int
    digest: Digest  # of all rows up to `stop`
    is_blank: bool  # its rows have no keys and are all equal, so only its name tells it from others
    counted: int  # how many of its rows were new to the store
    pairs: int = 0  # of equal rows that it brought, which shows how often rows repeat by nature
    settled: Settled | None = None
    position: int | None = None  # in codes, the row of its first scores

    @property
    def location(self) -> str | None:
        """Return the name of its array among all files, or None if it has no file."""
        return None if self.file is None else self.file + self.member

    @property
    def is_whole(self) -> bool:
        """Tell whether all its rows counted, so that it depends on no other entry."""
        return self.counted == self.stop - self.start

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "LedgerEntry":
        """Return the entry with these stored fields."""
        parsed: dict[str, Any] = {"digest": Digest(*fields["digest"])}
        if fields["settled"]:
            rows, stamp, sums = fields["settled"]
            parsed["settled"] = Settled(rows, stamp, Digest(*sums))
        return cls(**fields | parsed)


@dataclass(frozen=True)
class Group:
    """Some entries of a state whose rows share one summary."""

    piece: str  # the summary's name among the state's pieces
    rows: int
    entries: tuple[int, ...]  # their numbers; the rows of format 2 are one group without a piece or entries


@dataclass(frozen=True)
class Bundle:
    """Some groups with one more summary of them all, which spares merging them on each removal."""

    piece: str
    members: tuple[str, ...]  # the pieces of its groups


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """All that a store remembers of its rows."""

    key: tuple[KeyLabel, ...] | None = None  # empty for rows without keys; None until a run has chosen it
    entries: tuple[LedgerEntry, ...] = ()
    rejected: tuple[LedgerEntry, ...] = ()  # the inputs that the gate keeps out
    unindexed: tuple[Segment, ...] = ()  # taken in by format 2 or a plain encode, and not read again since
    index: tuple[str, ...] = ()  # the names of the row index's runs among the pieces, oldest first
    groups: tuple[Group, ...] = ()
    bundles: tuple[Bundle, ...] = ()
    next_number: int = 0  # for the next entry

    @property
    def pieces(self) -> set[str]:
        """Return the names of the pieces that it needs."""
        return {
            *self.index,
            *(group.piece for group in self.groups if group.piece),
            *(bundle.piece for bundle in self.bundles),
        }

    def to_json(self) -> dict[str, Any]:
        """Return the ledger as JSON values."""
        return {
            "key": None if self.key is None else [asdict(label) for label in self.key],
            "entries": [vars(entry) for entry in self.entries],
            "rejected": [vars(entry) for entry in self.rejected],
            "shards": [segment.to_json() for segment in self.unindexed],
            "index": self.index,
            "groups": [vars(group) for group in self.groups],
            "bundles": [vars(bundle) for bundle in self.bundles],
            "next_number": self.next_number,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Ledger":
        """Return the ledger that `to_json` described. One of format 2 has only the key `shards`."""
        key = content.get("key")
        groups = [
            Group(each["piece"], each["rows"], tuple(each["entries"])) for each in content.get("groups", ())
        ]
        bundles = [Bundle(each["piece"], tuple(each["members"])) for each in content.get("bundles", ())]
        return cls(
            key=None if key is None else tuple(KeyLabel(**label) for label in key),
            entries=tuple(map(LedgerEntry.from_json, content.get("entries", ()))),
            rejected=tuple(map(LedgerEntry.from_json, content.get("rejected", ()))),
            unindexed=tuple(map(Segment.from_json, content["shards"])),
            index=tuple(content.get("index", ())),
            groups=tuple(groups),
            bundles=tuple(bundles),
            next_number=content.get("next_number", 0),
        )


def seal(content: dict[str, Any]) -> bytes:
    """Return the text of a ledger's file, with a digest that shows any damage."""
    return json.dumps({**content, "id": digest(json.dumps(content))}).encode()


def unseal(text: bytes) -> dict[str, Any]:
    """Return the content that `seal` was given. Raise ValueError if the text is damaged."""
    content = json.loads(text)
    if content.pop("id") != digest(json.dumps(content)):
        raise ValueError("its digest does not match")
    return content
