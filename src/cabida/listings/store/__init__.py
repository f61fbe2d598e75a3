"""The tables of drafts, and the queue kept in them. Their migrations are the ledger's."""
