"""A released import path. These names live in `vidcap.core.errors`."""

from vidcap.core.errors import VidcapError, require, require_at_least, require_share

__all__ = ["VidcapError", "require", "require_at_least", "require_share"]
