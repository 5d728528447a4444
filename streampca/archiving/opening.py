"""Opening an archive as a source."""

from streampca.core.files import Location
from streampca.dataset.source import Source
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.stores.groups import read_group


def open_archive_source(archive: Location) -> Source:
    """Open an archive with the sample axis that it was written with."""
    path, attributes = read_group(archive, "archive")
    return open_source(path, ReadOptions(sample_axis=attributes["settings"]["layout"]["sample_axis"]))
