"""The three protocols: parsing, encoding, streams and errors. No I/O."""
