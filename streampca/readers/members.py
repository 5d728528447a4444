"""Choosing one of a file's arrays."""

from collections.abc import Mapping

from streampca.core.errors import InputError

MOST_LISTED = 8  # arrays in an error message


def choose_array(
    path: str, shapes: Mapping[str, tuple[int, ...]], var: str | None, usual: str | None = None
) -> str:
    """Return the array named `var`, or else the only one that could hold samples and features.

    Among several, `usual` picks the one that a model was fitted on. It is a name without its groups.
    """
    if var is not None and var.strip("/") in shapes:
        return var.strip("/")

    candidates = [name for name, shape in shapes.items() if len(shape) >= 2] or list(shapes)
    namesakes = [name for name in candidates if name.rpartition("/")[2] == usual]
    preferred = namesakes or candidates
    if var is None and len(preferred) == 1:
        return preferred[0]

    if not candidates:
        raise InputError(f"{path} holds no array of numbers.")
    candidates.sort(key=lambda name: (name.count("/"), name))
    listing = ", ".join(f"{name} {shapes[name]}" for name in candidates[:MOST_LISTED])
    if len(candidates) > MOST_LISTED:
        listing += f" and {len(candidates) - MOST_LISTED} more"
    problem = "holds several arrays" if var is None else f"has no array named {var!r}"
    raise InputError(f"{path} {problem}. Choose one with --var: {listing}.")
