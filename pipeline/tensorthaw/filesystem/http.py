"""A folder on an HTTP server whose URL has a password or a query."""

from typing import Any

from fsspec.implementations.http import HTTPFileSystem

from tensorthaw.redaction import parse_url


class SignedFolder(HTTPFileSystem):
    """Takes paths without the URL's credentials, and adds those to each request.

    Zarr appends its keys to a store's URL, and quotes that URL in warnings and errors.
    """

    def __init__(self, url: str, **options: Any) -> None:
        super().__init__(**options)
        self._url = parse_url(url)

    def encode_url(self, url: str) -> Any:
        if url.startswith(self._url.public.rstrip("/")):
            for user in self._url.users:
                url = url.replace("://", f"://{user}@", 1)
            url = "?".join([url, *self._url.queries])
        return super().encode_url(url)
