"""fsspec's HTTP file system, which calls everything a file, taught to recognise a Zarr store."""

from typing import Any

from fsspec.implementations.http import HTTPFileSystem

ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    """An HTTP file system in which a Zarr store is a folder."""

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        """Describe what is at `url`. For a folder, a server gives a page that lists it, or else an error."""
        folder = {"name": url, "type": "directory", "size": 0}
        try:
            facts = await super()._info(url, **options)
        except FileNotFoundError:
            if await self._is_zarr(url):
                return folder
            raise
        if facts.get("mimetype") == "text/html" and await self._is_zarr(url):
            return folder
        return facts

    async def _find(self, path: str, *arguments: Any, **options: Any) -> Any:
        """List the files under `path`.

        A Zarr store's files can't be listed in full, so one entry without a version stands for them.
        """
        if not await self._is_zarr(path):
            return await super()._find(path, *arguments, **options)
        found = {path: {"name": path, "type": "directory", "size": 0}}
        return found if options.get("detail") else list(found)

    async def _is_zarr(self, url: str) -> bool:
        """Tell whether the server has Zarr metadata directly under `url`."""
        if "?" in url or url.endswith(ZARR_METADATA):
            return False
        for name in ZARR_METADATA:
            try:
                facts = await super()._info(f"{url.rstrip('/')}/{name}")
            except FileNotFoundError:
                continue
            if facts.get("mimetype") != "text/html":  # some servers answer every address with a page
                return True
        return False
