"""A Summary as a Zarr group."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath, Location
from streampca.dataset.layout import Layout
from streampca.models.summary import ShardSet, Summary
from streampca.stats.mean import Mean
from streampca.stores.arrays import read_array, write_array
from streampca.stores.groups import read_group, write_group
from streampca.stores.labels import (
    arrays_of,
    read_annotations,
    read_feature_names,
    write_annotations,
    write_feature_names,
)
from streampca.stores.ledger import Segment
from streampca.stores.publishing import publish

MEMBERS = ("r", "origin", "offset", "present")  # whose names no label may take


def save_summary(summary: Summary, path: Location, overwrite: bool = False) -> None:
    with publish(path, overwrite) as draft:
        write_summary(summary, draft.store)


def write_summary(summary: Summary, path: AnyPath) -> None:
    if factor := summary.factor:
        write_array(path / "r", factor.upper, ("r_row", "flat_feature"))
        write_array(path / "origin", factor.mean.origin, ("flat_feature",))
        write_array(path / "offset", factor.mean.offset, ("flat_feature",))
    if summary.present is not None:
        write_array(path / "present", summary.present, ("any_feature",))
    record = write_annotations(path, summary.layout, summary.annotations, MEMBERS)
    names = write_feature_names(path, summary.layout, summary.feature_names, [*MEMBERS, *arrays_of(record)])
    contents: dict[str, Any] = {
        "n_samples": summary.n_samples,
        "feature_names": names,
        "annotations": record,
        "is_masked": summary.present is not None,
        "total_weight": summary.total_weight,
    }
    write_group(path, "summary", id=summary.id, settings=summary.settings(), **contents)


def load_outline(location: Location) -> Summary:
    """All but the factor, which is the bulk."""
    path, attributes = read_group(location, "summary")
    with reading(str(path)):
        settings = attributes["settings"]
        layout = Layout.from_json(settings["layout"])
        return Summary(
            **settings
            | {
                "factor": None,
                "layout": layout,
                "annotations": read_annotations(path, attributes.get("annotations", {})),
                "present": read_array(path, "present") > 0 if attributes.get("is_masked") else None,
                "feature_names": read_feature_names(path, layout, attributes["feature_names"]),
                "shards": tuple(map(Segment.from_json, settings["shards"])),
                "shares": tuple(
                    ShardSet(each["inputs"], each["count"], tuple(each["indices"]))
                    for each in settings["shares"]
                ),
            }
        )


def load_summary(location: Location) -> Summary:
    from streampca.stats.factor import Factor  # loads SciPy

    (path, attributes), summary = read_group(location, "summary"), load_outline(location)
    with reading(str(path)):
        if count := attributes["n_samples"]:
            mean = Mean(
                count,
                attributes.get("total_weight", count),
                read_array(path, "origin"),
                read_array(path, "offset"),
            )
            summary = replace(summary, factor=Factor(mean, np.asfortranarray(read_array(path, "r"))))
        if summary.id != attributes["id"]:
            raise InputError(f"{path} was changed after it was written. Restore it or summarize again.")
    return summary
