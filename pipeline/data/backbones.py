"""Frozen Hugging Face models that turn pictures or texts into features. Only safetensors load, and no code."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import UserError
from pipeline.layout import located

FETCHED = ["*.json", "*.safetensors", "*.txt", "*.model"]  # weights, settings and vocabularies
# A model's settings may name kernels on the hub, which would be fetched and run.
OWN_KERNELS = {"attn_implementation": "eager", "experts_implementation": "eager", "use_kernels": False}
INPUTS = ("input_ids", "pixel_values")
MOST_TOKENS = 512
EMBED = "data.embed: "


class PictureBackbone(nn.Module):
    """Its preprocessing is cut in two, so that views can be drawn between: `pixels`, and the scaling in `forward`."""

    black: Tensor
    white: Tensor

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model, self.processor = model, processor
        plain = self.processed([np.full((3, 64, 64), shade, np.uint8) for shade in (0, 255)])
        self.register_buffer("black", plain[0, :, :1, :1].clone())
        self.register_buffer("white", plain[1, :, :1, :1].clone())

    def pixels(self, pictures: Sequence[np.ndarray]) -> Tensor:
        """8-bit pictures of (3, any height, any width), resized and cropped as the model was trained."""
        shades = (self.processed(pictures) - self.black.cpu()) / (self.white - self.black).cpu()
        return shades.mul_(255).round_().clamp_(0, 255).to(torch.uint8)

    def forward(self, x: Tensor) -> Tensor:
        """From pixels between 0 and 1."""
        found = self.model(pixel_values=torch.addcmul(self.black, x, self.white - self.black))
        if getattr(found, "pooler_output", None) is not None:
            return found.pooler_output.flatten(1)
        return found.last_hidden_state[:, 0]

    def processed(self, pictures: Sequence[np.ndarray]) -> Tensor:
        return self.processor(list(pictures), input_data_format="channels_first", return_tensors="pt")["pixel_values"]


class TextBackbone(nn.Module):
    """The mean over a text's tokens, or its first token where a sentence model says so."""

    def __init__(self, model: Any, tokenizer: Any, folder: Path) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
        said: dict[str, Any] = {}
        for name in ("sentence_bert_config.json", "1_Pooling/config.json"):
            said |= json.loads((folder / name).read_text("utf-8")) if (folder / name).exists() else {}
        self.tokens = said.get("max_seq_length") or min(tokenizer.model_max_length, MOST_TOKENS)
        self.by_first = said.get("pooling_mode_cls_token", False) or said.get("pooling_mode") == "cls"

    def forward(self, texts: Sequence[str]) -> Tensor:
        batch = self.tokenised(texts, self.tokens)
        states, mask = self.model(**batch).last_hidden_state.float(), batch["attention_mask"].unsqueeze(2)
        return states[:, 0] if self.by_first else (states * mask).sum(1) / mask.sum(1)

    def tokenised(self, texts: Sequence[str], most: int) -> Any:
        options = {"padding": True, "truncation": True, "max_length": most, "return_tensors": "pt"}
        return self.tokenizer([text or " " for text in texts], **options).to(self.model.device)


def fetch(name: str, revision: str | None = None, setting: str = EMBED) -> tuple[Path, str | None]:
    """The model's folder, and its commit if it is of the hub. `setting` opens an error's message."""
    if located(name).is_dir():
        return located(name), None
    with _explained(name, setting, quiet=revision is not None):  # the first time, there may be a download to show
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(name, revision=revision, allow_patterns=FETCHED))
    return folder, folder.name


def open_backbone(
    name: str, folder: Path, for_text: bool, setting: str = EMBED, with_head: bool = False
) -> PictureBackbone | TextBackbone:
    """`with_head` is for measuring the model itself: the backbone then gives no features."""
    if not any(folder.glob("*.safetensors")):
        raise UserError(f"{setting}{name} has no safetensors weights, and no others are loaded, as they can run code")
    with _explained(name, setting):
        import transformers

        local = {"trust_remote_code": False, "local_files_only": True}
        config = transformers.AutoConfig.from_pretrained(folder, **local)
        if getattr(config, "quantization_config", None):
            raise UserError(f"{setting}{name} is quantised, and its kernels would be downloaded code")
        kind: Any = transformers.AutoModel
        if with_head and not config.is_encoder_decoder:
            heads = (getattr(transformers, head, None) for head in config.architectures or ())
            kind = next((head for head in heads if getattr(head, "config_class", None) is type(config)), kind)
        model, report = kind.from_pretrained(
            folder, **local, **OWN_KERNELS, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        # A classifier's checkpoint may lack the pooler, which would then be random.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise UserError(f"{setting}{name} lacks weights that its model needs, such as {missing[0]}")
        if report["missing_keys"]:
            model.base_model.pooler = None
        model = getattr(model, "text_model" if for_text else "vision_model", model)  # of a model of both, as CLIP is
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        if (model.main_input_name == "input_ids") != for_text or model.main_input_name not in INPUTS:
            raise UserError(f"{setting}{name} is no model of {'text' if for_text else 'pictures'}")
        if for_text:
            backbone: Any = TextBackbone(model, transformers.AutoTokenizer.from_pretrained(folder, **local), folder)
        else:
            backbone = PictureBackbone(model, transformers.AutoImageProcessor.from_pretrained(folder, **local))
    return backbone.eval().requires_grad_(False)


@contextmanager
def _explained(name: str, setting: str, quiet: bool = True) -> Iterator[None]:
    """With the libraries' own chatter held back."""
    try:
        from huggingface_hub.errors import HFValidationError
        from transformers.utils import logging
    except ImportError:
        raise UserError(
            f'{setting}a pretrained model needs the extra `pretrained`: pip install "/path/to/infosweep[pretrained]"'
        ) from None
    verbosity, hides_bars = logging.get_verbosity(), quiet and logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if hides_bars:
        logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except HFValidationError:
        other = "no file.py:function" if setting else "no file"
        raise UserError(f"{setting}{name} is no folder, no name on Hugging Face and {other}") from None
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"{setting}{name} cannot be loaded: {error}") from None
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()
