"""Changes to a Keras model, or to how it is trained, that make a step fit."""

from __future__ import annotations

from jupyter_memwatch.libraries.errors import Shortage
from jupyter_memwatch.libraries.keras.weights import Weights
from jupyter_memwatch.model import Gpu, Remedy
from jupyter_memwatch.text import format_size


def mixed_precision(keras: str) -> Remedy:
    """`keras` is the line that imports Keras."""
    text = (
        "Mixed precision halves the activations. Set it, then build the model again, "
        'giving its last layer dtype="float32".'
    )
    return Remedy(text, f'{keras}\n\nkeras.mixed_precision.set_global_policy("mixed_float16")')


def smaller_batch(batch: int, shortage: Shortage, free: int | None) -> int:
    """A power of two, at most half of `batch`, at which the failed tensor, its gradient and input fit."""
    share = 0.5
    if free and shortage.size:
        share = min(share, free / (3 * shortage.size))
    return 1 << max(0, int(batch * share).bit_length() - 1)


def accumulate(model: str | None, steps: int, batch: int) -> Remedy:
    text = (
        f"With that smaller batch, gradient_accumulation_steps={steps} in the optimizer "
        f"still updates the weights once every {steps * batch} samples."
    )
    code = (
        "import keras\n\n"
        f'optimizer = getattr({model}.optimizer, "inner_optimizer", {model}.optimizer)\n'
        "saved = keras.optimizers.serialize(optimizer)\n"
        f'saved["config"]["gradient_accumulation_steps"] = {steps}\n'
        f'{model}.compile_from_config({{**{model}.get_compile_config(), "optimizer": saved}})'
    )
    return Remedy(text, code if model else None)


def smaller_model(weights: Weights, *, training: bool) -> Remedy:
    if not training:
        return Remedy(f"Use a smaller model. This one has {format_size(weights.weights)} of weights.")
    total = weights.weights + weights.gradients + weights.optimizer
    text = (
        f"Use a smaller model, or freeze layers. Before any activations this one takes {format_size(total)}: "
        f"{format_size(weights.weights)} of weights, {format_size(weights.gradients)} of gradients "
        f"and {format_size(weights.optimizer)} of optimizer state."
    )
    return Remedy(text)


def is_idle(gpu: Gpu) -> bool:
    now = gpu.now
    if gpu.total is None or now.device is None or gpu.lost:
        return False
    # TensorFlow reserves every card that it sees, so its own unused pool doesn't count as work.
    return now.device - now.cached < 0.1 * gpu.total


def mirror(keras: str, model: str | None, idle: Gpu) -> Remedy:
    text = (
        f"GPU {idle.index} is idle. MirroredStrategy splits each batch between the GPUs, "
        "though each still holds the whole model. Build and compile within its scope."
    )
    code = (
        f"{keras}\nimport tensorflow as tf\n\n"
        f"weights, compiled = {model}.get_weights(), {model}.get_compile_config()\n"
        "with tf.distribute.MirroredStrategy().scope():\n"
        f"    {model} = keras.models.clone_model({model})\n"
        f"    {model}.set_weights(weights)\n"
        f"    {model}.compile_from_config(compiled)"
    )
    return Remedy(text, code if model else None)
