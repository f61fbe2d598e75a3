"""Counting for open models: the engine's habits, then the model's own template and tokenizer."""

from cabida.counting.templated.counter import TemplateCounter
from cabida.counting.templated.engine import Renderer
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.llama_cpp.renderer import LlamaCppRenderer
from cabida.counting.templated.prompts import count_pieces, count_prompt
from cabida.counting.templated.tokenizer import Tokenizer
from cabida.counting.templated.transformers import GgufRenderer, TransformersRenderer
from cabida.counting.templated.vllm import VllmRenderer

__all__ = [
    "GgufRenderer",
    "LlamaCppRenderer",
    "ModelFiles",
    "Renderer",
    "TemplateCounter",
    "Tokenizer",
    "TransformersRenderer",
    "VllmRenderer",
    "count_pieces",
    "count_prompt",
]
