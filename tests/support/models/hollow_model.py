"""Serve Qwen3's vocabulary and chat template around weights that know nothing.

    python -m tests.support.models.hollow_model PORT [llama-server flags]

llama.cpp renders, tokenizes, caches and overflows as it does for the real model, at thousands of
tokens a second. It always answers "Okay". `weights` makes the like of any vocabulary in
`tools.vocabularies`, for tests and benchmarks only.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support import program_cache
from tests.support.models import vocabularies
from tests.support.processes import answers, free_port, running

NAME = "hollow-qwen3"
ANSWER = "Okay"
WIDTH = 32


def vocabulary_folder() -> Path:
    """Holds `tokenizer.json`, and `tokenizer_config.json` with the chat template."""
    return vocabularies.folder("qwen3")


def weights(vocabulary: str = "qwen3", architecture: str = "llama") -> Path:
    """Ollama chooses its tokenizer by the architecture. It alone loads any but `llama`."""

    def build(folder: Path) -> None:
        write(vocabularies.metadata(vocabulary), folder / "model.gguf", architecture)

    return program_cache.cached(f"hollow-{vocabulary}-as-{architecture}", build) / "model.gguf"


def command(port: int, *flags: object, model: Path | None = None) -> list[str]:
    return [
        str(program_cache.program("llama-server")),
        *("--model", str(model or weights()), "--alias", NAME),
        *("--host", "127.0.0.1", "--port", str(port), "--jinja"),
        # This build has no half-precision instructions, so a 32-bit KV cache is much faster.
        *("--cache-type-k", "f32", "--cache-type-v", "f32"),
        # The layers are too small to share out, and threads that wait for a busy core crawl.
        *("--threads", "1"),
        *map(str, flags),
    ]


@contextmanager
def served(*flags: object, model: Path | None = None) -> Iterator[str]:
    """Serve on a free port, and give the base URL."""
    port = free_port()
    with running(command(port, *flags, model=model), answers(f"http://127.0.0.1:{port}/health")):
        yield f"http://127.0.0.1:{port}/v1"


def write(metadata: dict, target: Path, architecture: str = "llama") -> None:
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(target, architecture)
    writer.add_context_length(131_072)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    for key, value in metadata.items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)

    # The layers add nothing, so a token's successor depends on that token alone: any other leads
    # to the answer, and the answer to the end of the reply.
    texts = metadata["tokenizer.ggml.tokens"]
    embedding, output = np.zeros((2, len(texts), WIDTH), "f2")
    answer = texts.index(ANSWER if ANSWER in texts else "a")
    embedding[:, 0] = 1
    embedding[answer, :2] = 0, 1
    output[answer, 0] = output[metadata.get("tokenizer.ggml.eos_token_id", 0), 1] = 100
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, "f4"))
    norms = ["attn_norm", "ffn_norm"]
    squares = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = dict.fromkeys(squares, (WIDTH, WIDTH))
    if architecture != "llama":
        # Ollama's own code takes the tensors that an architecture needs, and ignores the rest.
        norms += ["attn_q_norm", "attn_k_norm", "post_attention_norm", "post_ffw_norm"]
        writer.add_key_length(WIDTH)
        writer.add_value_length(WIDTH)
        writer.add_sliding_window(128)
        writer.add_rope_freq_base(10_000)
        writer.add_rope_dimension_count(WIDTH)
    if architecture in ("gptoss", "gpt-oss", "qwen3moe"):
        experts = ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")
        shapes |= dict.fromkeys(experts, (1, WIDTH, WIDTH)) | {"ffn_gate_inp": (1, WIDTH)}
        writer.add_expert_count(1)
        writer.add_expert_used_count(1)
        writer.add_tensor("blk.0.attn_sinks", np.zeros(1, "f4"))
    for name in norms:
        writer.add_tensor(f"blk.0.{name}.weight", np.ones(WIDTH, "f4"))
    for name, shape in shapes.items():
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros(shape, "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) < 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    arguments = command(int(sys.argv[1]), *sys.argv[2:])
    os.execv(arguments[0], arguments)
