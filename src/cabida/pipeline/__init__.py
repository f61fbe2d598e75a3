"""The one path to a model: plan, call, reconcile, check, record."""
