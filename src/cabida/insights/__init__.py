"""What the ledger says, for the console and the CLI alike. Every query here blocks."""
