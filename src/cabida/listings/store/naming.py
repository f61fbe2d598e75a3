"""Gives stored drafts their names, so that no two of a contract share a handle or an address."""

from collections.abc import Sequence

import sqlalchemy as sa

from cabida.listings.names import find_free_names, find_free_slug
from cabida.listings.store.rows import Draft
from cabida.listings.store.tables import drafts


def assign_names(connection: sa.Connection, revision: int, unnamed: Sequence[Draft]) -> None:
    """Name drafts of one contract in turn. Each one's `stem` is the name that it asks for."""
    ours = drafts.c.contract == unnamed[0].contract
    query = sa.select(drafts.c.file, drafts.c.slug, drafts.c.stem).where(ours)
    named = connection.execute(query.where(drafts.c.slug.is_not(None))).all()
    slugs = {row.slug for row in named}
    stems = {row.stem: row.file for row in named if row.stem}
    for draft in unnamed:
        # A set's pictures have their own stems.
        stem = None
        if draft.set_name:
            slug = find_free_slug(draft.set_name, slugs)
        else:
            stem, slug = find_free_names(draft.file, draft.pictures[0]["stem"], stems, slugs)
            stems[stem] = draft.file
        slugs.add(slug)
        change = drafts.update().values(stem=stem, slug=slug, revision=revision)
        connection.execute(change.where(drafts.c.id == draft.id))
