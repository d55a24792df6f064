"""Downloads a small GPT-2 model and writes it as GGUF, for tests of a real llama-server.

Usage: small_model.py HUGGING_FACE_NAME OUT.gguf
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

FILES = ["config.json", "tokenizer.json", "model.safetensors"]
QUANTIZED = gguf.GGMLQuantizationType.Q8_0

Weights = NDArray[np.float32]


def read_weights(path: Path) -> Iterator[tuple[str, Weights]]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        # The causal mask is stored as if it were a weight.
        if name.endswith(".attn.bias"):
            continue
        if tensor["dtype"] != "F32":
            sys.exit(f"{name} is {tensor['dtype']}; only F32 can be converted")
        start, end = tensor["data_offsets"]
        values = np.fromfile(path, np.float32, count=(end - start) // 4, offset=data_start + start)
        yield name, values.reshape(tensor["shape"])


def add_network(writer: gguf.GGUFWriter, config: dict[str, Any], path: Path) -> None:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for source, weights in read_weights(path):
        name = names.get_name(source, try_suffixes=[".weight", ".bias"])
        if name is None:
            sys.exit(f"{source} is no tensor of a GPT-2 model")
        if weights.ndim == 1 or name == "position_embd.weight":
            writer.add_tensor(name, weights)
        else:
            # GPT-2's layers keep their matrices transposed.
            rows = np.ascontiguousarray(weights.T) if name.startswith("blk.") else weights
            writer.add_tensor(name, gguf.quantize(rows, QUANTIZED), raw_dtype=QUANTIZED)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def main(model: str, out: str) -> None:
    with tempfile.TemporaryDirectory(dir=Path(out).parent) as scratch:
        folder = Path(scratch)
        for name in FILES:
            hf_hub_download(model, name, local_dir=folder)
        writer = gguf.GGUFWriter(folder / "new.gguf", "gpt2")
        writer.add_name(model)
        add_tokenizer(writer, folder)
        config = json.loads((folder / "config.json").read_bytes())
        add_network(writer, config, folder / "model.safetensors")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (folder / "new.gguf").replace(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
