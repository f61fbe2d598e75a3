"""Write a Llama, Idefics3 or BERT checkpoint as 8-bit model.gguf, plus mmproj.gguf for images."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download


def convert(repo: str, out: Path) -> None:
    source = Path(snapshot_download(repo, allow_patterns=["*.json", "model.safetensors"]))
    tensors = dict(_tensors(source / "model.safetensors"))
    if _json(source / "config.json")["model_type"] == "bert":
        _write_encoder(repo, source, out, tensors)
        return
    image_names = {name for name in tensors if ".vision_model." in name or ".connector." in name}
    _write_text_model(repo, source, out, {k: v for k, v in tensors.items() if k not in image_names})
    if image_names:
        _write_projector(source, out, {k: v for k, v in tensors.items() if k in image_names})


def _json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def _tensors(path):
    raw = np.memmap(path, mode="r")
    size = int.from_bytes(raw[:8].tobytes(), "little")
    for name, tensor in json.loads(raw[8 : 8 + size].tobytes()).items():
        if tensor.get("dtype") in ("BF16", "F32"):
            start, end = (8 + size + offset for offset in tensor["data_offsets"])
            data = np.asarray(raw[start:end])
            if tensor["dtype"] == "BF16":
                data = data.view("<u2").astype("<u4") << 16
            yield name, data.view("<f4").reshape(tensor["shape"])


def _save(writer, names, tensors):
    for name, data in tensors.items():
        name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if data.ndim == 2 and "position" not in name and "token_types" not in name:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(data, q8), raw_dtype=q8)
        else:
            writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_text_model(repo, source, out, tensors):
    config = _json(source / "config.json")
    text = config.get("text_config", config)
    heads, kv_heads = text["num_attention_heads"], text["num_key_value_heads"]
    writer = gguf.GGUFWriter(out / "model.gguf", "llama")
    writer.add_name(repo)
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_embedding_length(text["hidden_size"])
    writer.add_feed_forward_length(text["intermediate_size"])
    writer.add_block_count(text["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(text["rope_theta"])
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])

    tokenizer = _json(source / "tokenizer.json")
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    vocabulary = {index: token for token, index in tokenizer["model"]["vocab"].items()} | added
    ids = range(text["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([vocabulary[index] for index in ids])
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if index in added else kinds.NORMAL for index in ids])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)

    arranged = {}
    for name, data in tensors.items():
        # llama.cpp rotates adjacent pairs of each head; the checkpoint stores two halves.
        if groups := heads if ".q_proj." in name else kv_heads if ".k_proj." in name else 0:
            data = data.reshape(groups, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        arranged[name.replace("text_model.", "")] = data
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, text["num_hidden_layers"])
    _save(writer, names, arranged)


def _write_encoder(repo, source, out, tensors):
    config = _json(source / "config.json")
    writer = gguf.GGUFWriter(out / "model.gguf", "bert")
    writer.add_name(repo)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])

    tokenizer = _json(source / "tokenizer.json")
    ids, kinds = tokenizer["model"]["vocab"], gguf.TokenType
    special = {token["content"] for token in tokenizer["added_tokens"]}
    pieces = sorted(ids, key=ids.get)
    # GGUF marks the pieces that begin a word.
    marked = {each: each[2:] if each.startswith("##") else f"▁{each}" for each in pieces}
    writer.add_tokenizer_model("bert")
    writer.add_token_list([each if each in special else marked[each] for each in pieces])
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in pieces])
    gguf.SpecialVocab(source).add_to_gguf(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    _save(writer, names, {name: data for name, data in tensors.items() if "pooler" not in name})


def _write_projector(source, out, tensors):
    config, images = _json(source / "config.json"), _json(source / "preprocessor_config.json")
    vision = config["vision_config"]
    writer = gguf.GGUFWriter(out / "mmproj.gguf", "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(images["image_mean"])
    writer.add_vision_image_std(images["image_std"])
    # One tile and the overview per image: the model's default of up to 17 is slow on a CPU.
    writer.add_vision_preproc_image_size(vision["image_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    _save(writer, names, tensors)
