"""What each kind of rule demands, in words for the reference."""

MEANINGS = {
    "min_UNIT": "The least length of a text.",
    "max_UNIT": "The greatest length of a text.",
    "min_joined_UNIT": "The least length of a list joined by `separator`, a comma by default.",
    "max_joined_UNIT": "The greatest length of a list joined in the same way.",
    "count": "The exact number of items in a list.",
    "min_items": "The fewest items in a list.",
    "max_items": "The most items in a list.",
    "allow_duplicates": (
        "With `false`, a list's items must differ, ignoring case, Unicode normalisation and "
        "spacing."
    ),
    "minimum": "The least number allowed.",
    "maximum": "The greatest number allowed.",
    "choices": "A list of the values allowed.",
    "forbidden_chars": "A list of characters that may not appear.",
    "once_only_chars": "A list of characters that may each appear once.",
    "allowed_categories": (
        "The Unicode categories and single characters allowed, such as `[L, Nd, Zs]`. The text "
        "is not normalised first."
    ),
    "max_allcaps_words": (
        "The most words with two or more capitals and no small letter: `USB`, but not `I` or `A4`."
    ),
    "max_double_capital_words": "The most words that begin with two capitals, `PDFs` included.",
    "max_matches": (
        "The most matches of `pattern` in a text, as in `{limit: 2, pattern: '#[a-z]+'}`."
    ),
    "max_joined_matches": "The most matches of `pattern` in all the items of a list.",
    "max_word_repeats": "The most uses of any one word, apart from those listed in `except`.",
    "pattern": (
        "A regular expression that must be found, anywhere unless it is anchored. `\\p{L}` "
        "works. One that takes over 0.25 s is a finding. `means: phone numbers` puts it in "
        "words for the model and the reader."
    ),
    "forbidden_pattern": (
        "A regular expression that must not be found. It is read as `pattern` is."
    ),
    "banned_phrases": "Whole words or phrases that may not appear, in any case.",
    "allow_html": "With `false`, there may be no tags, comments or entities.",
    "allow_keyword_list": (
        "With `false`, the text may not be four or more short phrases parted by commas, bars or"
        " the like. Keywords parted only by spaces pass."
    ),
    "earliest": (
        "The first date or time allowed: an ISO 8601 value, `today` (in UTC) or a field. The "
        "last two take `+ N days` or `- N days`."
    ),
    "latest": "The last date or time allowed, written as for `earliest`.",
    "after": "As `earliest`, but the limit itself is not allowed.",
    "before": "As `latest`, but the limit itself is not allowed.",
    "at_least": "A field or number that the value may not be below.",
    "at_most": "A field or number that the value may not be above.",
    "more_than": "A field or number that the value must be above.",
    "less_than": "A field or number that the value must be below.",
    "same_as": "A field that the value must equal, ignoring case and spacing.",
    "differs_from": "A field that the value must not equal, ignoring case and spacing.",
    "not_in": "A field that must not contain this text as whole words.",
    "sum_of": (
        "Fields or numbers whose sum, less those in `minus`, is the value. The arithmetic is "
        "decimal, and exact unless you give a `tolerance`."
    ),
    "product_of": "Fields or numbers whose product is the value, as in `[net, 0.21]`.",
}

UNIT_MEANINGS = {
    "chars": "Code points, after NFC normalisation.",
    "graphemes": "Characters as a reader sees them.",
    "bytes": "UTF-8 bytes.",
    "utf16": "UTF-16 units, as JavaScript counts.",
    "width": "Display columns.",
    "words": "Runs between spaces that have a letter or a digit.",
}
