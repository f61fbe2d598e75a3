"""Counting for open models: the engine's habits, then the model's own template and tokenizer."""

from cabida.counting.templated.counter import TemplateCounter
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.prompts import count_pieces, count_prompt
from cabida.counting.templated.tokenizer import Tokenizer

__all__ = ["ModelFiles", "TemplateCounter", "Tokenizer", "count_pieces", "count_prompt"]
