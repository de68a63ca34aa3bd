"""Pretrained encoders, which come with the extras ``text`` and ``images``."""

import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from tqdm import tqdm

from ntk2st.errors import InputError

Item = TypeVar("Item")
_BATCH = 32


class TextEncoder:
    """A model of sentence-transformers, by its name on Hugging Face or its folder."""

    def __init__(self, name: str, device: torch.device | str = "cpu") -> None:
        library = _extra("sentence_transformers", "text")
        with _loading(name):
            self.model = library.SentenceTransformer(
                name, device=str(device), trust_remote_code=False
            )
            self(["A model that loads may still be one for other input."])

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Embeddings ``(len(texts), d)``."""
        return self.model.encode(list(texts), batch_size=len(texts), show_progress_bar=False)

    def cuts(self, text: str) -> bool:
        """Whether the model reads only the start of this text."""
        limit = self.model.max_seq_length
        if limit is None or len(text.encode()) + 2 <= limit:  # A token is at least a byte.
            return False
        return len(self.model.tokenizer(text, truncation=True, max_length=limit + 1)[0]) > limit


class ImageEncoder:
    """A model of timm without its classifier, by its name on Hugging Face or its folder.

    Attributes:
        side: The side of the square images that it takes.
    """

    def __init__(self, name: str, device: torch.device | str = "cpu") -> None:
        timm = _extra("timm", "images")
        source = "local-dir:" if Path(name).is_dir() else "hf-hub:" if "/" in name else ""
        with _loading(name):
            self.model = timm.create_model(source + name, pretrained=True, num_classes=0).eval()
            self.model, self.device = self.model.to(device), device
            config = timm.data.resolve_model_data_config(self.model)
            self.side: int = config["input_size"][-1]
            self.mean, self.std = torch.tensor([config["mean"], config["std"]])[..., None, None]
            self([np.zeros((3, self.side, self.side), dtype=np.float32)])

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Embeddings ``(len(images), d)`` of images ``(3, side, side)`` with white at 1."""
        batch = (torch.from_numpy(np.stack(images)) - self.mean) / self.std
        with torch.inference_mode():
            batch = batch.to(self.device, memory_format=torch.channels_last)
            return self.model(batch).cpu().numpy()


def encode_distinct(
    encode: Callable[[list[Item]], np.ndarray], items: Sequence[Item], keys: Sequence[Any]
) -> np.ndarray:
    """Embed the pooled items, so that nothing of an item's position is left in its embedding.

    Rounding depends on a batch's size and padding, and the test would find such a trace if the
    batches followed the samples. So each distinct item is encoded once, in the order of the keys.

    Args:
        encode: Gives ``(len(batch), d)`` for a batch of items.
        items: Both samples.
        keys: For each item, a sortable value that depends on its content alone.

    Returns:
        Float32 embeddings ``(len(items), d)``.
    """
    distinct = dict(zip(keys, items, strict=True))
    order = sorted(distinct)
    embeddings: dict[Any, np.ndarray] = {}
    for start in progress(range(0, len(order), _BATCH), "Encoding"):
        batch = order[start : start + _BATCH]
        embeddings.update(zip(batch, encode([distinct[key] for key in batch]), strict=True))
    return np.array([embeddings[key] for key in keys], dtype=np.float32)


def progress(items: Sequence[Item], doing: str) -> Iterator[Item]:
    """The items, with a bar on standard error if that is a terminal."""
    layout = "{l_bar}{bar}| {remaining} left"
    return iter(tqdm(items, doing, disable=None, leave=False, bar_format=layout))


def _extra(module: str, extra: str) -> Any:
    try:
        with _quiet():
            return import_module(module)
    except Exception as error:  # A torchvision that was built for another torch: RuntimeError.
        raise InputError(
            f"this needs the extra '{extra}' ({_first_line(error)}); "
            f'in the clone, run: pip install ".[{extra}]"'
        ) from None


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except Exception as error:
        raise InputError(
            f"cannot load the encoder {name} ({_first_line(error)}); "
            "give --encoder a model's name on Hugging Face, or its folder"
        ) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the libraries' advice. A terminal still shows the progress of a download."""
    hidden, level = io.StringIO(), logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(hidden),
            redirect_stderr(sys.stderr if sys.stderr.isatty() else hidden),
        ):
            yield
    finally:
        logging.disable(level)
