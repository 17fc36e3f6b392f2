"""Every setting that LeRobot and openpi save with a π0.5. Any other might change the actions, and is refused."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airvla_ros.spec.errors import InputError
from airvla_ros.spec.network import EULER_STEPS

Known = Mapping[str, tuple[Any, ...]]  # the only values that we implement; none are listed where any will do


def _any(names: str) -> dict[str, tuple[Any, ...]]:
    """For settings that are read, or that the tensors show, or that only training or a runtime uses."""
    return dict.fromkeys(names.split(), ())


# openpi's converter leaves LoRA's weights out, and what remains is the model before it was fine-tuned.
_VARIANTS = dict.fromkeys(("paligemma_variant", "action_expert_variant"), ("gemma_2b", "gemma_300m", "dummy"))

OPENPI: Known = {
    **_VARIANTS,
    "pi05": (True,),
    **_any("action_dim action_horizon discrete_state_input max_token_len precision dtype pytorch_compile_mode"),
}

LEROBOT: Known = {
    **_VARIANTS,
    "type": ("pi05",),
    "n_obs_steps": (1,),
    "num_inference_steps": (EULER_STEPS,),
    "min_period": (0.004,),
    "max_period": (4.0,),
    **dict.fromkeys(("use_relative_actions", "use_peft", "use_visual_memory", "use_proprioceptive_memory"), (False,)),
    **_any("input_features output_features action_feature_names normalization_mapping image_resolution empty_cameras"),
    **_any("chunk_size n_action_steps max_state_dim max_action_dim tokenizer_max_length"),
    **_any("relative_exclude_joints memory_frames memory_stride memory_temporal_attention_every"),  # switched off above
    **_any("rtc_config rtc_training_max_delay"),  # training always includes chunks with no prefix
    **_any("device dtype use_amp compile_model compile_mode gradient_checkpointing"),
    **_any("push_to_hub repo_id private tags license pretrained_path pretrained_revision"),
    **_any("time_sampling_beta_alpha time_sampling_beta_beta time_sampling_scale time_sampling_offset"),
    **_any("freeze_vision_encoder train_expert_only scheduler_warmup_steps scheduler_decay_steps scheduler_decay_lr"),
    **_any("optimizer_lr optimizer_betas optimizer_eps optimizer_weight_decay optimizer_grad_clip_norm"),
}

# LeRobot subtracts the state from the action's first columns, which here are the UAV's.
_RELATIVE: Known = {"enabled": (False,), **_any("exclude_joints action_names")}
_NORMALISER: Known = {"eps": (1e-8,), **_any("features norm_map")}
LEROBOT_STEPS: Mapping[str, Known] = {
    "rename_observations_processor": _any("rename_map"),
    "to_batch_processor": {},
    "relative_actions_processor": _RELATIVE,
    "delta_actions_processor": _RELATIVE,
    "absolute_actions_processor": _RELATIVE,
    "normalizer_processor": _NORMALISER,
    "unnormalizer_processor": _NORMALISER,
    "pi05_prepare_state_tokenizer_processor_step": {
        "include_state_in_prompt": (True,),
        "task_key": ("task",),
        **_any("max_state_dim"),
    },
    "tokenizer_processor": {"task_key": ("task",), **_any("max_length padding padding_side truncation tokenizer_name")},
    "device_processor": _any("device float_dtype"),
}


def require_known(settings: Mapping[str, Any], known: Known, source: Path | str) -> None:
    for key, values in known.items():  # first, since another policy's type explains its other settings
        if values and key in settings and settings[key] not in values:
            allowed = " or ".join(map(repr, values))
            raise InputError(f"{source}: {key} is {settings[key]!r}; only {allowed} can be imported")
    if unknown := [key for key in settings if key not in known]:
        raise InputError(
            f"{source}: unknown settings: {', '.join(unknown[:8])}.\n"
            "They may change the actions; if you know that they do not, remove them from that file"
        )
