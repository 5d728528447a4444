"""Results as text for people."""

from itertools import accumulate
from typing import Any

from streampca.core.units import format_bytes, format_size

Facts = dict[str, Any]

MOST_ROWS = 10


def demo(facts: Facts) -> str:
    kept = (
        f"The stores and report.html are in {facts['folder']}."
        if facts["folder"]
        else "Pass -o DIR to keep the stores and a report."
    )
    return (
        f"Fitted {facts['n_samples']} handwritten digits of {facts['n_features']} pixels from a Zarr store.\n"
        f"{facts['n_components']} components keep {facts['explained_variance_ratio']:.2%} of the variance.\n"
        f"Encoded and decoded, a pixel (0 to 16) is off by {facts['root_mean_squared_error']:.2f} (RMS).\n"
        f"{kept}"
    )


def plan(facts: Facts) -> str:
    fallback = facts["fallback"] and f"{facts['fallback']}, if the data need it"
    if not facts["fallback_fits"]:
        fallback += " (QR would not fit in this budget)"
    lines = "columns" if facts["by_columns"] else "rows"
    return _table(
        Data=f"{facts['n_samples']} samples × {facts['n_features']} features, {facts['dtype']}",
        Solver=facts["method"],
        Passes=f"{'about ' * (facts['solver'] == 'krylov')}{facts['passes']}",
        Fallback=fallback,
        Threads=f"{facts['threads']}"
        + (f" on each of {facts['processes']} workers" * (facts["processes"] > 1)),
        Parts=f"{facts['parts']}, in tiles of up to {facts['tile_rows']} {lines}",
        Memory=f"up to {format_bytes(facts['memory'])} of {format_bytes(facts['budget'])}",
        Scratch=facts["scratch"]
        and f"{format_bytes(facts['scratch'])} on disk, for a copy of the input that streams",
    )


def fitted(facts: Facts) -> str:
    data = f"{facts['n_samples']} samples × {facts['n_features']} features"
    masked = f", of which {facts['masked_features']} are missing in every row" * bool(
        facts["masked_features"]
    )
    return f"Wrote {facts['path']}: {_kept(facts)} of {data}{masked}."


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
    state = f"{facts['path']}: {facts['n_components']} components of {facts['n_samples']} samples"
    is_dry_run = facts["is_dry_run"]
    change = f"{facts['rows']} rows"
    if facts["removed_rows"]:
        change += f", remove{'' if is_dry_run else 'd'} {facts['removed_rows']}"
    if not facts["is_new"]:
        lines = [f"No new rows. The newest version is still {state}."]
    elif is_dry_run:
        lines = [f"Would take in {change}, and publish {state}."]
    else:
        lines = [f"Took in {change}, and published {state}."]
    if is_dry_run:
        lines += [
            f"{kind}: {name}" for kind in ("taken", "removed", "skipped", "rejected") for name in facts[kind]
        ]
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
    rows = {
        "Store": f"{facts['kind']}, format {facts['format_version']}, {format_size(facts['bytes'])}",
        "Array": "array" in facts and _array(facts),
        "Values": "ratio" in facts and f"{_shape(facts['shape'])} {facts['dtype']}, {_errors(facts)}",
        "Bound": "bound" in facts and f"--{facts['bound_kind'].replace('_', '-')} {facts['bound']:g}",
        "Summary": "summary_id" in facts and _summary(facts),
        "Versions": "versions" in facts and f"{facts['versions'][0]} to {facts['versions'][-1]}",
        "Model": facts.get("model_id"),
    }
    model = facts.get("model", facts)
    if "widths" in model:
        return _table(**rows, Network=_network(model))
    if "explained_variance" not in model:
        return _table(**rows)
    steps = [name for name in ("center", "standardize", "weighted", "whiten") if model[name]]
    summary = _table(
        **rows,
        Fitted_on=f"{model['n_samples']} samples of {_shape(model['feature_shape'])} features",
        Solver=f"{model['solver']}, {model['passes']} pass{'es' * (model['passes'] > 1)}",
        Options=", ".join([*steps, *(f"{name} {model[name]}" for name in ("ddof", "missing", "tolerance"))]),
        Result=_kept(model),
    )
    ratios = model["explained_variance_ratio"]
    columns = zip(model["explained_variance"], ratios, accumulate(ratios), strict=True)
    lines = [
        f"{at:>9}  {value:>12.6g}  {ratio:>7.2%}  {total:>10.2%}"
        for at, (value, ratio, total) in enumerate(columns)
    ]
    if len(lines) > MOST_ROWS:
        lines[MOST_ROWS - 2 : -1] = [f"{'...':>9}"]
    return "\n".join([summary, "", "Component      Variance    Share  Cumulative", *lines])


def _errors(facts: Facts) -> str:
    return (
        f"ratio {facts['ratio']:.3g}, largest error {facts['max_error']:.4g}, RMS error {facts['rmse']:.4g}"
    )


def _network(model: Facts) -> str:
    return (
        f"{'→'.join(map(str, model['widths']))}, with a mean squared error of {model['held_out_error']:.6g} "
        f"on held-out rows after {model['epochs']:.3g} epochs"
    )


def _kept(model: Facts) -> str:
    count = model["n_components"]
    subject = "1 component keeps" if count == 1 else f"{count} components keep"
    return f"{subject} {sum(model['explained_variance_ratio']):.2%} of the variance"


def _summary(facts: Facts) -> str:
    shards = f", shard {', '.join(facts['shards'])}" * bool(facts["shards"])
    return f"{facts['n_samples']} samples × {facts['n_features']} features{shards}"


def _array(facts: Facts) -> str:
    return f"{facts['array']}, {_shape(facts['shape'])} {facts['dtype']}"


def _shape(shape: list[int]) -> str:
    return " × ".join(map(str, shape))


def _table(**rows: Any) -> str:
    width = max(map(len, rows)) + 2
    return "\n".join(f"{name.replace('_', ' '):<{width}}{value}" for name, value in rows.items() if value)
