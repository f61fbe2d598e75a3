"""HTTP to engines and providers."""
