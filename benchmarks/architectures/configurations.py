"""Makes any configuration of `transformers` small, by the names that its settings have."""

import math
import re
from typing import Any

VOCABULARY = 4096
_MOST_WIDTH = 768
_WIDTH = ("hidden_size", "d_model", "n_embd", "embed_dim", "emb_dim", "dim")
_HEADS = (
    *("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"),
    *("encoder_attention_heads", "decoder_attention_heads"),
)
_LAYERS = re.compile(r"(num_|n_)?(hidden_|encoder_|decoder_)*(layers?|blocks)|depth")
_OTHER_WIDTHS = re.compile(
    r"intermediate|ffn_(dim|hidden)|d_ff|dff|d_inner|n_inner|hidden_size$|d_ssm|lru_width|"
    r"embedding_(size|dim)|lora_rank"
)
_LIMITS = {
    r"vocab_size": VOCABULARY,
    r"(num|n)_(local_|routed_)?experts$|zero_expert_num": 8,
    r"experts_per_tok|moe_topk|top_k_experts|moe_k$|moe_top_k": 2,
    r"^(n_group|topk_group|first_k_dense_replace|num_dense_layers|n_groups)$": 1,
    r"^num_kv_shared_layers$": 0,
    r"chunk_size$|^sliding_window$": 16,
    r"^(max_position_embeddings|n_positions)$": 4096,
    r"^num_frames$": 4,
}


def shrunk(settings: dict[str, Any], layers: int, narrow: bool) -> dict[str, Any]:
    """Fewer layers, words and experts. With `narrow`, also fewer heads, each as wide as before."""
    result = {
        key: shrunk(value, layers, narrow) if key.endswith("config") and value else value
        for key, value in settings.items()
        if not key.endswith("config") or value is None or isinstance(value, dict)
        if key != "stage_names"  # Derived from the number of layers.
    }
    result |= _shallow(result, layers)
    if narrow:
        result |= _narrow(result)
    for key, value in _integers(result).items():
        limits = [limit for pattern, limit in _LIMITS.items() if re.search(pattern, key)]
        result[key] = min([value, *limits])
        if re.search(r"token_(id|index)$", key) and value >= VOCABULARY:
            result[key] = value % 3
    return result | ({"use_cache": False} if "use_cache" in result else {})


def _integers(settings: dict[str, Any]) -> dict[str, int]:
    return {key: value for key, value in settings.items() if type(value) is int}


def _shallow(settings: dict[str, Any], layers: int) -> dict[str, Any]:
    counts = {k: n for k, n in _integers(settings).items() if _LAYERS.fullmatch(k) and n > layers}
    changes: dict[str, Any] = dict.fromkeys(counts, layers)
    for key, value in settings.items():
        if not isinstance(value, list | tuple) or not value:
            continue
        if key == "depths":
            changes[key] = [min(depth, layers) for depth in value]
        elif counts and re.search("out_indices|out_features", key):
            changes[key] = None
        elif len(value) in counts.values() and "conv" not in key:
            # One entry for each layer: keep each kind of layer.
            kinds = [kind for index, kind in enumerate(value) if kind not in value[:index]]
            changes[key] = (kinds * layers)[:layers]
    return changes


def _narrow(settings: dict[str, Any]) -> dict[str, int]:
    integers = _integers(settings)
    width = next((integers[key] for key in _WIDTH if key in integers), 0)
    if width <= _MOST_WIDTH:
        return {}
    heads = next((integers[key] for key in _HEADS if key in integers), width // 64)
    kept = 2 ** max(int(math.log2(_MOST_WIDTH * heads / width)), 1)
    changes = {}
    for key, value in integers.items():
        if re.search("key_value_heads|kv_heads", key):
            changes[key] = kept if value == heads else kept // 2
        elif key in _WIDTH or key in _HEADS or key.endswith("heads"):
            changes[key] = max(value * kept // heads, 1)
        elif _OTHER_WIDTHS.search(key) and value > 0:
            changes[key] = value * kept // heads if value == width else _round(value * kept / heads)
    return changes


def _round(width: float) -> int:
    return math.ceil(width / 32) * 32
