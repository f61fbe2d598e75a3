"""The seller's application: drafts of listings from artwork, their review, and their export.

It is built on the rest of cabida, which reaches it only through `cabida.extension`.
"""
