"""Writes a Llama with a tied head for llama.cpp to time, as F16.gguf and BF16.gguf: MODEL FOLDER.

They have no tokenizer, and RoPE's channels are left in transformers' order, which costs the same.
"""

import json
import sys
from pathlib import Path

import gguf
from safetensors.torch import load_file

model, folder = map(Path, sys.argv[1:])
config = json.loads((model / "config.json").read_text())
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for kind in (gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.BF16):
    writer = gguf.GGUFWriter(folder / f"{kind.name}.gguf", "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    for name, tensor in load_file(model / "model.safetensors").items():
        own = kind if tensor.ndim > 1 else gguf.GGMLQuantizationType.F32
        values = gguf.quantize(tensor.float().numpy(), own)
        writer.add_tensor(names.get_name(name, [".weight"]), values, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
