"""Fetches a SmolLM2 model from the Hugging Face hub and writes it as an 8-bit GGUF file.

llama.cpp's own converter needs PyTorch, and conda-forge's package leaves it out. This one knows
only what SmolLM2 is: Llama's layers, one file of bfloat16 weights, and a byte-level BPE tokenizer.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

Json = dict[str, Any]

WEIGHTS = "model.safetensors"
FILES = [WEIGHTS, "config.json", "tokenizer.json", "tokenizer_config.json"]
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on the hub")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    with TemporaryDirectory(dir=arguments.output.parent) as folder:
        snapshot_download(arguments.model, local_dir=folder, allow_patterns=FILES)
        convert(Path(folder), arguments.output)


def convert(folder: Path, output: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, arch="llama")
    add_dimensions(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_dimensions(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types(kinds)
    special = gguf.SpecialVocab(folder, load_merges=True)
    # The chat template opens the prompt itself.
    special.add_special_token["bos"] = False
    special.add_to_gguf(writer, quiet=True)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with SafetensorsLocal(folder / WEIGHTS) as tensors:
        for source, tensor in tensors.items():
            if tensor.dtype != "BF16":
                raise SystemExit(f"error: {source} is {tensor.dtype}, and only BF16 is read")
            kind, layer = names.mapping[source.removesuffix(".weight")]
            values = gguf.dequantize(tensor.mmap_bytes(), gguf.GGMLQuantizationType.BF16)
            values = values.reshape(tensor.shape)
            if kind in (gguf.MODEL_TENSOR.ATTN_Q, gguf.MODEL_TENSOR.ATTN_K):
                values = values[rotary_order(len(values), head_size)]
            if values.ndim == 1:
                # llama.cpp wants the norms unquantized.
                writer.add_tensor(f"{layer}.weight", values)
            else:
                blocks = gguf.quantize(values, QUANTIZATION)
                writer.add_tensor(f"{layer}.weight", blocks, raw_dtype=QUANTIZATION)


def rotary_order(rows: int, head_size: int) -> NDArray[np.intp]:
    """The hub's weights rotate a row with the one half a head on; llama.cpp rotates neighbours."""
    half = head_size // 2
    firsts = (row for row in range(rows) if row % head_size < half)
    return np.array([row for first in firsts for row in (first, first + half)])


if __name__ == "__main__":
    main()
