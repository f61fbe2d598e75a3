"""Measuring a deployment's served and real windows."""
