"""Counting for models whose prompt we cannot render: OpenAI's, Claude, Gemini and the unknown."""

from cabida.counting.hosted.counter import hosted_counter
from cabida.counting.hosted.families import FamilyName
from cabida.counting.hosted.names import encoding_name

__all__ = ["FamilyName", "encoding_name", "hosted_counter"]
