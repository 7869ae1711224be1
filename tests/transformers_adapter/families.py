"""Small random models, whose weights are large enough for attention to matter."""

from functools import cache

import torch
import transformers

import nnhal
import nnhal_transformers

ON_CPU = nnhal.Options(devices=["cpu"], fallback=False, threads=1)
SIZES = {
    "vocab_size": 101,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 400,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
WINDOW = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MANY_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
CAUSAL = {
    "llama": GROUPED,
    "mixtral": GROUPED | EXPERTS | {"sliding_window": 4},
    "gpt2": {},
    "mistral": GROUPED | {"sliding_window": 4},
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "qwen2_moe": GROUPED | MANY_EXPERTS | {"shared_expert_intermediate_size": 32},
    "qwen3_moe": GROUPED | MANY_EXPERTS,
    "gemma": GROUPED,
    "gemma2": GROUPED | WINDOW | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gemma3_text": GROUPED | WINDOW,
    "phi": {"intermediate_size": 64},
    "phi3": GROUPED,
    "olmo2": GROUPED,
    "granitemoe": GROUPED | EXPERTS,
    "cohere": GROUPED,
    "starcoder2": GROUPED | {"sliding_window": 4},
    "stablelm": GROUPED,
    "gpt_neox": {"intermediate_size": 64},
    "gpt_bigcode": {},
    "gpt_oss": GROUPED | WINDOW | EXPERTS,
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32},
    "gptj": {"rotary_dim": 4},
    "falcon": {},
    "bloom": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "llama4_text": GROUPED | EXPERTS | {"attention_chunk_size": 4, "intermediate_size_mlp": 64},
    "deepseek_v3": {
        **dict.fromkeys(["kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 8),
        **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace"], 1),
        **dict.fromkeys(["intermediate_size", "moe_intermediate_size", "q_lora_rank"], 32),
        "num_key_value_heads": 4,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
    },
}
STACKS = {"encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
STACKS |= {"decoder_attention_heads": 4, "decoder_start_token_id": 1, "forced_eos_token_id": None}
T5 = {"d_kv": 8, "d_ff": 64, "num_decoder_layers": 2, "decoder_start_token_id": 0}
PAIRED = {"t5": T5, "mt5": T5, "bart": STACKS, "marian": STACKS, "pegasus": STACKS}


def tiny(family, kind=None, **changes):
    own = (CAUSAL | PAIRED).get(family, {})
    config = transformers.AutoConfig.for_model(family, **SIZES | own | changes)
    paired = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    torch.manual_seed(0)
    model = getattr(transformers, kind or paired).from_config(config, attn_implementation="eager")
    for name, weights in model.named_parameters():
        if weights.ndim > 1:
            torch.nn.init.normal_(weights, std=0.06 if "emb" in name or "shared" in name else 0.25)
        elif "bias" in name:
            torch.nn.init.normal_(weights, std=0.05)
    return model.eval()


@cache
def paired_with_stand_in(family):
    model = tiny(family)
    return model, nnhal_transformers.compile(model, options=ON_CPU)


def assert_close(found, expected, tolerance=1e-4):
    assert expected.std() > 0
    torch.testing.assert_close(
        found, expected, rtol=0, atol=tolerance * expected.abs().max().item()
    )


def assert_same_text(pair, prompt, **settings):
    """A penalty keeps a random model from saying one token over and over."""
    settings = {"max_new_tokens": 12, "repetition_penalty": 5.0, **settings}
    texts = []
    for model in pair:
        torch.manual_seed(0)
        texts.append(model.generate(**prompt, **settings))
    assert texts[1].tolist() == texts[0].tolist()
    assert len(texts[0][:, -6:].unique()) > 2
    assert {part.device for part in pair[1].report.partitions} == {"cpu"}
    return texts[0]


def prompts(*lengths, side="left"):
    """A batch with padding, as a tokenizer gives it."""
    generator = torch.Generator().manual_seed(sum(lengths))
    ids = torch.randint(3, 101, (len(lengths), max(lengths)), generator=generator)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask.flip(1) if side == "left" else mask
    return {"input_ids": ids * mask, "attention_mask": mask}
