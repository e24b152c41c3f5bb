"""What a model with a PEFT adapter, such as LoRA, needs beside any other."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def _is_adapted(module: torch.nn.Module) -> bool:
    return "peft" in sys.modules and isinstance(module, sys.modules["peft"].PeftModel)


def forward_of(module: Any) -> Callable[..., Any]:
    """Returns the `forward` that names the module's arguments. PEFT's wrapper for no task passes any on."""
    generic = _is_adapted(module) and type(module) is sys.modules["peft"].PeftModel
    forward: Callable[..., Any] = module.get_base_model().forward if generic else module.forward
    return forward


def save_heads_too(module: Any) -> None:
    """PEFT saves only the tensors that it knows of, and so would drop a layer that was unfrozen by hand."""
    if _is_adapted(module) and _unknown_to_peft(module):
        vars(module)["save_pretrained"] = functools.partial(_save_pretrained, module)


def _unknown_to_peft(module: Any) -> dict[str, torch.Tensor]:
    """PEFT puts the adapter's name into that of each tensor of its own."""
    trained = ((name, weight) for name, weight in module.named_parameters() if weight.requires_grad)
    return {name: weight for name, weight in trained if not module.peft_config.keys() & name.split(".")}


def _save_pretrained(module: Any, save_directory: str | os.PathLike[str], *arguments: Any, **options: Any) -> None:
    """PEFT loads any further tensor in an adapter's file into the place that its name gives."""
    import safetensors.torch

    type(module).save_pretrained(module, os.fspath(save_directory), *arguments, **options)
    heads = {name: weight.detach().contiguous().clone() for name, weight in _unknown_to_peft(module).items()}
    for adapter in module.peft_config:
        folder = Path(save_directory, "" if adapter == "default" else adapter)
        if (file := folder / "adapter_model.safetensors").exists():
            safetensors.torch.save_file(safetensors.torch.load(file.read_bytes()) | heads, file, {"format": "pt"})
        if (file := folder / "adapter_model.bin").exists():
            torch.save(torch.load(file, weights_only=True) | heads, file)
