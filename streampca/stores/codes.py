"""What a store of codes records beside its scores.

The scores' own metadata commits an append. Its ledger is written before that, and the rest after.
"""

from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath, Location
from streampca.dataset.coordinates import Attributes
from streampca.dataset.layout import Layout
from streampca.stores.groups import LEDGER_PREFIX, METADATA, read_document, read_group, write_group
from streampca.stores.labels import Entry, linking
from streampca.stores.ledger import Ledger, seal, unseal


@dataclass(frozen=True)
class Codes:
    """The description of a store of codes: its model, its labels and the inputs behind its rows."""

    path: AnyPath
    model_id: str
    layout: Layout
    labels: list[Entry]  # of the samples
    annotations: Attributes  # as `write_annotations` gave them
    inputs: list[dict[str, Any]]  # each one's name and rows, in the order of the scores
    ledger: Ledger | None  # None in format 1

    @property
    def n_samples(self) -> int:
        return sum(origin["rows"] for origin in self.inputs)

    @property
    def sample_dimension(self) -> str:
        return self.layout.dimension_names()[self.layout.sample_axis]

    def write_ledger(self, durable: bool = False) -> None:
        """Write the ledger for this number of rows. `durable` is for a store that is in use."""
        assert self.ledger is not None
        text = seal({"inputs": self.inputs, **self.ledger.to_json()})
        write = files.commit if durable else files.put
        write(_ledger_path(self.path, self.n_samples), text)

    def write_group(self) -> None:
        """Write the metadata of the store's group."""
        attributes: dict[str, Any] = {
            "layout": asdict(self.layout),
            "inputs": self.inputs,
            "labels": self.labels,
            "annotations": self.annotations,
        }
        links = linking(self.annotations.get("coordinates", ()), self.layout.dimension_names())
        write_group(self.path, "codes", durable=False, model_id=self.model_id, **attributes, **links)

    def other_ledgers(self) -> list[AnyPath]:
        """Return the paths of the ledgers for other numbers of rows, which appends have left behind."""
        scores = self.path / "scores"
        own_name = _ledger_path(self.path, self.n_samples).name
        names = files.names_in(scores)
        return [scores / name for name in names if name.startswith(LEDGER_PREFIX) and name != own_name]


def read_codes(location: Location) -> Codes:
    """Read the description of a store of codes, as of its last committed append."""
    path, _ = read_group(location, "codes")
    with reading(str(path / "scores" / METADATA)):
        rows = read_document(path / "scores")["shape"][0]

    ledger_path = _ledger_path(path, rows)
    with reading(str(ledger_path)):
        text = files.fetch(ledger_path)
        # Read last, so that it covers the scores even if an append has just removed their ledger.
        _, attributes = read_group(path, "codes")
        inputs = attributes["inputs"]
        ledger = None
        if text is not None:
            content = unseal(text.tobytes())
            inputs = content["inputs"]
            ledger = Ledger.from_json(content)

        ends = list(accumulate(origin["rows"] for origin in inputs))
        if rows not in ends:
            raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
        n_committed = ends.index(rows) + 1
        return Codes(
            path=path,
            layout=Layout.from_json(attributes["layout"]),
            model_id=attributes["model_id"],
            labels=attributes.get("labels", []),
            annotations=attributes.get("annotations", {}),
            inputs=inputs[:n_committed],
            ledger=ledger,
        )


def _ledger_path(codes: AnyPath, rows: int) -> AnyPath:
    return codes / "scores" / f"{LEDGER_PREFIX}{rows}.json"
