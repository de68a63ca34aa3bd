"""Image backbones of ``transformers``, which comes with the extra ``pretrained``."""

import inspect
import math
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntk2st.errors import InputError

_SMALLEST_SIDE = 28  # Two patches of DINOv2, and about what a ResNet reduces to one position.


class Backbone(nn.Module):
    """From images with pixels in [0, 1] to a model's last hidden state.

    Args:
        name: The model's name on Hugging Face, or its folder.
        shape: Of one image: ``(channels, height, width)``, with one channel or three.
        side: Resize images to this many pixels a side. Either way, they are enlarged to a whole
            number of patches, and to 28 pixels at least.
    """

    def __init__(self, name: str, shape: Sequence[int], side: int | None) -> None:
        super().__init__()
        self.model, processor = _load(name)
        config, self.shape = self.model.config, tuple(shape)
        self.channels: int = getattr(config, "num_channels", 3)
        patch = torch.tensor(getattr(config, "patch_size", 1)).expand(2).tolist()
        self.size = tuple(
            each * math.ceil(max(side or own, _SMALLEST_SIDE) / each)
            for own, each in zip(shape[1:], patch, strict=True)
        )
        for key, usual in (("image_mean", 0.0), ("image_std", 1.0)):
            value = processor.get(key) if processor.get("do_normalize", True) else None
            self.register_buffer(key, torch.tensor(value or usual).float().view(-1, 1, 1))
        takes = inspect.signature(self.model.forward).parameters
        self.options = {key: True for key in ("interpolate_pos_encoding",) if key in takes}

    def forward(self, rows: Tensor) -> Tensor:
        images = rows.reshape(len(rows), *self.shape)
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        if images.shape[1] != self.channels:
            images = images.mean(1, keepdim=True).expand(-1, self.channels, -1, -1)
        images = (images - self.get_buffer("image_mean")) / self.get_buffer("image_std")
        return self.model(pixel_values=images, **self.options).last_hidden_state

    def blocks(self) -> nn.ModuleList:
        """A transformer's layers, or a convolutional network's stages."""
        lists = [each for each in self.model.modules() if isinstance(each, nn.ModuleList)]
        return max(lists, key=_weights, default=nn.ModuleList())

    def cut(self, count: int, images: Tensor) -> nn.Sequential:
        """Take out the last blocks and any final normalisation, and return them."""
        blocks, expected = self.blocks(), self(images)
        tail = nn.Sequential(*blocks[-count:])
        for index in range(-count, 0):
            blocks[index] = _Skip()
        children = list(self.model.named_children())
        last = max(i for i, (_, child) in enumerate(children) if blocks in child.modules())
        for name, child in children[last + 1 :]:
            setattr(self.model, name, _Skip())
            if isinstance(child, nn.LayerNorm) and expected.ndim == 3:  # Else it follows pooling.
                tail.append(child)
        try:
            torch.testing.assert_close(tail(self(images)), expected)
        except Exception:
            raise InputError(
                f"the blocks of this {self.model.config.model_type} model are not a plain chain, "
                f"so model.train_blocks must be 0 or all, got {count}"
            ) from None
        return tail


class _Skip(nn.Module):
    def forward(self, hidden: Tensor, *_: object, **__: object) -> Tensor:
        return hidden


def _weights(module: nn.Module) -> int:
    return sum(map(torch.numel, module.parameters()))


def _load(name: str) -> tuple[Any, dict[str, Any]]:
    """The model in evaluation mode, and the settings of its image processor."""
    try:
        library = import_module("transformers")
    except ImportError:
        raise InputError(
            "model=pretrained needs the extra 'pretrained'; "
            'in the clone, run: pip install ".[pretrained]"'
        ) from None
    logging = library.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # It would list the classifier that is left out, in a table.
    logging.disable_progress_bar()
    try:
        model = library.AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False
        )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"cannot load model.name={name} ({cause}); "
            "give a model's name on Hugging Face, or its folder"
        ) from None
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
    if model.main_input_name != "pixel_values":
        raise InputError(f"model.name={name} is no image backbone; try microsoft/resnet-50")
    try:
        processor = library.ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:
        warnings.warn(
            f"{name} has no preprocessor_config.json, so pixels are not normalised", stacklevel=1
        )
        processor = {}
    return model.eval(), processor
