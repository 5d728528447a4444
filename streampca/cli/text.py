"""Results as text for people. Each public function takes the fields of one command's result."""

from itertools import accumulate
from typing import Any

from streampca.core.units import format_bytes, format_size

Facts = dict[str, Any]

MOST_ROWS = 10  # of the table of components


def demo(facts: Facts) -> str:
    kept = "Pass -o DIR to keep the stores and a report."
    if facts["folder"]:
        kept = f"The stores and report.html are in {facts['folder']}."
    return (
        f"Fitted {facts['n_samples']} handwritten digits of {facts['n_features']} pixels from a Zarr store.\n"
        f"{facts['n_components']} components keep {facts['explained_variance_ratio']:.2%} of the variance.\n"
        f"Encoded and decoded, a pixel (0 to 16) is off by {facts['root_mean_squared_error']:.2f} (RMS).\n"
        f"{kept}"
    )


def plan(facts: Facts) -> str:
    """Return a table of how a fit would run."""
    passes = f"about {facts['passes']}" if facts["solver"] == "krylov" else str(facts["passes"])
    fallback = f"{facts['fallback']}, if the data need it" if facts["fallback"] else ""
    if not facts["fallback_fits"]:
        fallback += " (QR would not fit in this budget)"
    threads = str(facts["threads"])
    if facts["processes"] > 1:
        threads += f" on each of {facts['processes']} workers"
    lines = "columns" if facts["by_columns"] else "rows"
    scratch = ""
    if facts["scratch"]:
        scratch = f"{format_bytes(facts['scratch'])} on disk, for a copy of the input that streams"

    return _table(
        Data=f"{_size(facts)}, {facts['dtype']}",
        Solver=facts["method"],
        Passes=passes,
        Fallback=fallback,
        Threads=threads,
        Parts=f"{facts['parts']}, in tiles of up to {facts['tile_rows']} {lines}",
        Memory=f"up to {format_bytes(facts['memory'])} of {format_bytes(facts['budget'])}",
        Scratch=scratch,
    )


def fitted(facts: Facts) -> str:
    data = _size(facts)
    if facts["masked_features"]:
        data += f", of which {facts['masked_features']} are missing in every row"
    return f"Wrote {facts['path']}: {_kept(facts)} of {data}."


def trained(facts: Facts) -> str:
    return f"Wrote {facts['path']}: {_network(facts)}."


def reported(facts: Facts) -> str:
    return f"Wrote {facts['path']}, with {facts['figures']} figures."


def written(facts: Facts) -> str:
    if facts["array"] == "scores" and facts["rows"] < facts["shape"][0]:
        return f"Added {facts['rows']} rows to {facts['path']}: {_array(facts)}."
    return f"Wrote {facts['path']}: {_array(facts)}."


def summarized(facts: Facts) -> str:
    return f"Wrote {facts['path']}: a summary of {_summary(facts)}."


def updated(facts: Facts) -> str:
    """Return what an update did and how far the model moved. For a dry run, name the inputs too."""
    state = f"{facts['path']}: {facts['n_components']} components of {facts['n_samples']} samples"
    is_dry_run = facts["is_dry_run"]
    change = f"{facts['rows']} rows"
    if facts["removed_rows"]:
        verb = "remove" if is_dry_run else "removed"
        change += f", {verb} {facts['removed_rows']}"

    if not facts["is_new"]:
        lines = [f"No new rows. The newest version is still {state}."]
    elif is_dry_run:
        lines = [f"Would take in {change}, and publish {state}."]
    else:
        lines = [f"Took in {change}, and published {state}."]

    if is_dry_run:
        for outcome in ("taken", "removed", "skipped", "rejected"):
            lines += [f"{outcome}: {name}" for name in facts[outcome]]
    if facts["drift_angle"] is not None:
        lines.append(f"The subspace turned by {facts['drift_angle']:.3g} degrees.")
    if facts["missed_variance"] is not None:
        lines.append(f"The previous version misses {facts['missed_variance']:.2%} of the new rows' variance.")
    return "\n".join(lines)


def rolled_back(facts: Facts) -> str:
    return f"The newest version is {facts['path']}, with the model of version {facts['copy_of']}."


def pruned(facts: Facts) -> str:
    return f"Removed {len(facts['removed'])} versions of {facts['path']}."


def verified(facts: Facts) -> str:
    whole = f"{facts['path']} is complete, and its checksums hold."
    return whole if facts["ratio"] is None else f"{whole}\nIt is within its bound: {_errors(facts)}."


def compressed(facts: Facts) -> str:
    return f"Wrote {facts['path']}: {format_size(facts['bytes'])}, {_errors(facts)}."


def evaluation(facts: Facts) -> str:
    return _table(
        Samples=facts["n_samples"],
        Mean_squared_error=f"{facts['mean_squared_error']:.6g}",
        RMS_error=f"{facts['root_mean_squared_error']:.6g}",
        Largest_error=f"{facts['max_error']:.6g}",
        Variance_kept=f"{facts['explained_variance_ratio']:.2%} of {facts['total_variance']:.6g}",
    )


def info(facts: Facts) -> str:
    """Return a table of a store's facts, and for a PCA model a second one of its components."""
    rows = _store_rows(facts)
    model = facts.get("model", facts)  # codes hold a copy of their model
    if "widths" in model:
        return _table(**rows, Network=_network(model))
    if "explained_variance" not in model:
        return _table(**rows)

    steps = [name for name in ("center", "standardize", "weighted", "whiten") if model[name]]
    settings = [f"{name} {model[name]}" for name in ("ddof", "missing", "tolerance")]
    noun = "passes" if model["passes"] > 1 else "pass"
    overview = _table(
        **rows,
        Fitted_on=f"{model['n_samples']} samples of {_shape(model['feature_shape'])} features",
        Solver=f"{model['solver']}, {model['passes']} {noun}",
        Options=", ".join(steps + settings),
        Result=_kept(model),
    )
    return f"{overview}\n\n{_components(model)}"


def _store_rows(facts: Facts) -> dict[str, str | None]:
    """Return the rows of `info`'s table that describe the store itself."""
    rows: dict[str, str | None] = {}
    rows["Store"] = f"{facts['kind']}, format {facts['format_version']}, {format_size(facts['bytes'])}"
    if "array" in facts:
        rows["Array"] = _array(facts)
    if "ratio" in facts:
        rows["Values"] = f"{_shape(facts['shape'])} {facts['dtype']}, {_errors(facts)}"
    if "bound" in facts:
        option = facts["bound_kind"].replace("_", "-")
        rows["Bound"] = f"--{option} {facts['bound']:g}"
    if "summary_id" in facts:
        rows["Summary"] = _summary(facts)
    rows["Versions"] = None  # the longest name, which lines up the tables of all kinds of store
    if "versions" in facts:
        rows["Versions"] = f"{facts['versions'][0]} to {facts['versions'][-1]}"
    rows["Model"] = facts.get("model_id")
    return rows


def _components(model: Facts) -> str:
    """Return a table of the variances of the first components and the last."""
    ratios = model["explained_variance_ratio"]
    columns = zip(model["explained_variance"], ratios, accumulate(ratios), strict=True)
    lines = [
        f"{number:>9}  {variance:>12.6g}  {ratio:>7.2%}  {total:>10.2%}"
        for number, (variance, ratio, total) in enumerate(columns)
    ]
    if len(lines) > MOST_ROWS:
        lines[MOST_ROWS - 2 : -1] = [f"{'...':>9}"]
    return "\n".join(["Component      Variance    Share  Cumulative", *lines])


def _errors(facts: Facts) -> str:
    return (
        f"ratio {facts['ratio']:.3g}, largest error {facts['max_error']:.4g}, RMS error {facts['rmse']:.4g}"
    )


def _network(model: Facts) -> str:
    widths = "→".join(map(str, model["widths"]))
    return (
        f"{widths}, with a mean squared error of {model['held_out_error']:.6g} "
        f"on held-out rows after {model['epochs']:.3g} epochs"
    )


def _kept(model: Facts) -> str:
    count = model["n_components"]
    subject = "1 component keeps" if count == 1 else f"{count} components keep"
    return f"{subject} {sum(model['explained_variance_ratio']):.2%} of the variance"


def _summary(facts: Facts) -> str:
    if not facts["shards"]:
        return _size(facts)
    return f"{_size(facts)}, shard {', '.join(facts['shards'])}"


def _size(facts: Facts) -> str:
    return f"{facts['n_samples']} samples × {facts['n_features']} features"


def _array(facts: Facts) -> str:
    return f"{facts['array']}, {_shape(facts['shape'])} {facts['dtype']}"


def _shape(shape: list[int]) -> str:
    return " × ".join(map(str, shape))


def _table(**rows: object) -> str:
    """Return names and values in two columns, without the rows whose value is empty."""
    width = max(map(len, rows)) + 2
    return "\n".join(f"{name.replace('_', ' '):<{width}}{value}" for name, value in rows.items() if value)
