"""Work on YAML as text, so that comments and layout survive. No I/O."""
