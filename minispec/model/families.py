"""The architectures that minispec runs. Each is Llama's with a few changes, and docs/models.md says how to add one."""

from dataclasses import dataclass, field
from typing import Any

LLAMA_DEFAULTS = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10000.0, "max_position_embeddings": 2048}


@dataclass(frozen=True)
class Family:
    name: str  # as in transformers' class names: "Llama" for LlamaForCausalLM
    defaults: dict[str, Any] = field(default_factory=dict)  # transformers' values for keys that config.json leaves out
    fixed: dict[str, Any] = field(default_factory=dict)  # settings that this family doesn't read from config.json

    def settings(self, config: dict[str, Any]) -> dict[str, Any]:
        """What a config.json means to transformers' class for this family."""
        common = {"qkv_bias": False, "head_norm": False, "layers_without_rope": False}
        return LLAMA_DEFAULTS | self.defaults | config | common | self.fixed


_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
_ANY_WINDOW = {"use_sliding_window": True, "max_window_layers": 0}  # a `sliding_window` applies, to every layer

# The keys are config.json's `model_type`.
FAMILIES = {
    "llama": Family("Llama", fixed=_ANY_WINDOW),
    "mistral": Family(
        "Mistral",
        defaults={"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
        fixed={"attention_bias": False, "mlp_bias": False} | _ANY_WINDOW,
    ),
    "qwen2": Family("Qwen2", defaults=_QWEN, fixed={"attention_bias": False, "mlp_bias": False, "qkv_bias": True}),
    "qwen3": Family("Qwen3", defaults=_QWEN | {"head_dim": 128}, fixed={"mlp_bias": False, "head_norm": True}),
    "smollm3": Family(
        "SmolLM3",
        defaults={
            "num_key_value_heads": 4,
            "max_position_embeddings": 32768,
            "rope_theta": 2e6,
            "tie_word_embeddings": True,
            "no_rope_layer_interval": 4,
        },
        fixed={"layers_without_rope": True, "max_window_layers": 0},
    ),
}
