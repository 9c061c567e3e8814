"""Lays an export out so that `from_pretrained` opens it, where the model is of transformers or of PEFT."""

import json
import sys
from typing import Any

from torch import nn

from .._base.blame import acts_for_script
from .modules import unwrap
from .state import Saved

_WEIGHTS, _ADAPTER = "model", "adapter_model"


def lay_out(entries: dict[str, Any], saved: Saved) -> dict[str, str]:
    """It may change `saved.exports`. Returns the texts of the files that go beside the weights."""
    modules = {name: unwrap(one) for name, one in entries.items() if isinstance(one, nn.Module)}
    found = {name: one for name, one in modules.items() if _is_peft(one) or _is_pretrained(one)}
    # A folder holds one model, so of several it is the one that is called so.
    name = next(iter(found)) if len(found) == 1 else _WEIGHTS
    if name not in found or name not in saved.exports:
        return {}
    return _as_adapter(found[name], name, saved) if _is_peft(found[name]) else _as_pretrained(found[name], name, saved)


def _is_pretrained(module: nn.Module) -> bool:
    return isinstance(module, getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ()))


def _is_peft(module: nn.Module) -> bool:
    return isinstance(module, getattr(sys.modules.get("peft.peft_model"), "PeftModel", ()))


@acts_for_script
def _as_pretrained(model: Any, name: str, saved: Saved) -> dict[str, str]:
    if name != _WEIGHTS and _WEIGHTS in saved.exports:
        return {}
    kind = next(one for one in type(model).__mro__ if not one.__name__.startswith("FSDP"))
    config = json.loads(model.config.to_json_string())
    config |= {"architectures": [kind.__name__], "dtype": str(model.dtype).removeprefix("torch.")}
    files = {"config.json": _as_text(config)}
    if model.can_generate() and getattr(model, "generation_config", None) is not None:
        files["generation_config.json"] = model.generation_config.to_json_string()
    if name != _WEIGHTS:
        weight_map = dict.fromkeys(saved.exports[name], f"{name}.safetensors")
        files["model.safetensors.index.json"] = _as_text({"metadata": {}, "weight_map": weight_map})
    return files


@acts_for_script
def _as_adapter(model: Any, name: str, saved: Saved) -> dict[str, str]:
    adapter = model.active_adapter
    if not isinstance(adapter, str):
        return {}
    config = model.peft_config[adapter]
    # PEFT picks and renames the tensors. Left to itself, it would ask the Hub whether the embeddings were resized.
    trains_embeddings = any(
        layer is not None and any(one.requires_grad for one in layer.parameters())
        for layer in (getattr(model, f"get_{end}_embeddings", lambda: None)() for end in ("input", "output"))
    )
    tensors = sys.modules["peft"].get_peft_model_state_dict(
        model, adapter_name=adapter, save_embedding_layers=trains_embeddings
    )
    keys = {
        key: saved.saver.name_of(one) or saved.saver.tensor(one.detach(), f"{name}.adapter.{key}", "model")["name"]
        for key, one in tensors.items()
    }
    del saved.exports[name]
    saved.exports[_ADAPTER] = keys
    return {"adapter_config.json": _as_text({**config.to_dict(), "inference_mode": True})}


def _as_text(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True, default=sorted) + "\n"
