"""llama.cpp, built for this processor, and the GGUF files that it reads."""

import ctypes
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from benchmarks.language.programs import compile_c, made_once, pretrained

PACKAGE = "llama-cpp-python==0.3.36"
_UNUSED = ("COMMON", "TOOLS", "EXAMPLES", "TESTS", "APP")


@cache
def _flags(folder: Path) -> list[str]:
    """For a program that uses the library. Building that takes about four minutes of one core."""
    home = folder.resolve() / "llama.cpp"
    build, name = home / "build", PACKAGE.replace("-", "_").replace("==", "-")
    source = home / name / "vendor/llama.cpp"
    if not (build / "bin/libllama.so").exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python", PACKAGE]
        subprocess.run([sys.executable, "-m", "pip", *download, f"--dest={home}"], check=True)
        with tarfile.open(home / f"{name}.tar.gz") as archive:
            archive.extractall(home, filter="data")
        settings = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON"]
        settings += [f"-DLLAMA_BUILD_{part}=OFF" for part in _UNUSED]
        for step in (
            ["-S", source, "-B", build, *settings],
            ["--build", build, "-t", "llama", "-j4"],
        ):
            subprocess.run(["cmake", *map(str, step)], check=True, stdout=sys.stderr)
    includes = [f"-I{source}/include", f"-I{source}/ggml/include"]
    return [*includes, f"-L{build}/bin", f"-Wl,-rpath,{build}/bin", "-lllama"]


def timer(folder: Path) -> Path:
    return compile_c(folder / "llama_timer", "timer.c", "llama_decoder.c", *_flags(folder))


@cache
def _library(folder: Path) -> ctypes.CDLL:
    flags = ("-shared", "-fPIC", *_flags(folder))
    return ctypes.CDLL(str(compile_c(folder / "llama_decoder.so", "llama_decoder.c", *flags)))


def _interleaved(weights: Any, heads: int) -> Any:
    """llama.cpp rotates neighbours, where transformers rotates the halves of a head."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def _write_float16(model: Any, path: Path) -> None:
    """It has no tokenizer, which spares llama.cpp the time and the memory to load one."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        data = parameter.detach().float().numpy()
        if heads := rotated.get(name.split(".")[-2]):
            data = _interleaved(data, heads)
        stored = data.astype(np.float16) if data.ndim == 2 else data
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(folder: Path, model: str, kind: str) -> Path:
    """`kind` is F16, Q8_0 or Q4_0. llama.cpp's own defaults keep Q4_0's embedding in 8 bits."""

    def write(path: Path) -> None:
        if kind == "F16":
            _write_float16(pretrained(model), path)
        elif _library(folder).quantize(
            bytes(gguf_file(folder, model, "F16")),
            bytes(path),
            gguf.LlamaFileType[f"MOSTLY_{kind}"].value,
        ):
            raise SystemExit(f"llama.cpp could not quantize {model} to {kind}")

    return made_once(folder / model / f"{kind}.gguf", write)


def logits(folder: Path, model: str, kind: str, tokens: Any, threads: int) -> Any:
    """`float32[texts, length, vocabulary]` for `tokens[texts, length]`."""
    path, library = gguf_file(folder, model, kind), _library(folder)
    vocabulary = gguf.GGUFReader(path).fields["llama.vocab_size"].contents()
    texts = np.ascontiguousarray(tokens, np.int32)
    results = np.empty((*texts.shape, vocabulary), np.float32)
    library.open_decoder(bytes(path), threads, texts.shape[1])
    for text, result in zip(texts, results, strict=True):
        library.score(text.ctypes, len(text), result.ctypes)
    library.close_decoder()
    return results
