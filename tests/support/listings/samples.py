"""A listing that meets the `etsy` contract."""

TITLE = "Red Fox in Winter Birches, Watercolour Woodland Art Print for Nursery or Reading Nook"
TAGS = [f"fox print {letter}" for letter in "abcdefghijklm"]


def listing(**changes):
    return {
        "title": TITLE,
        "tags": TAGS,
        "description": "A fox pauses among birches.\n\n[[PRACTICAL_BLOCK]]",
        "alt_text": "A red fox stands in snow between pale birch trunks.",
    } | changes
