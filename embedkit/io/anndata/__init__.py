"""Single-cell data: maps of AnnData objects, and queries placed on a reference."""

from embedkit.io.anndata.mapping import QueryReport, embed, map_query

__all__ = ["QueryReport", "embed", "map_query"]
