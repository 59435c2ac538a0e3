"""A CLIP-like model as a classifier, whose classes are described by sentences."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.compute.devices import inference
from robustbench_med.core.errors import InputError
from robustbench_med.models.foundation.prompts import Prompts

_SENTENCES_AT_A_TIME = 64


class ZeroShot(nn.Module):
    """Gives N×classes logits: the model's own scale times the cosine to each class, plus its own bias.

    A class's embedding is the mean of its sentences' normalised embeddings, normalised again (Radford et
    al., 2021). Those are computed once, in float32, and the text model is then dropped.

    Args:
        model: of transformers, such as CLIP or SigLIP.
        tokenizer: that model's.
        prompts: each class's sentences, in the order of the outputs.

    Attributes:
        tokens: for each class, the token ids of its sentences.
    """

    class_embeddings: Tensor

    def __init__(self, model: Any, tokenizer: Any, prompts: Prompts) -> None:
        super().__init__()
        self.model = model.float().eval()
        _check_readable(prompts, tokenizer, most_tokens=model.config.text_config.max_position_embeddings)
        self.tokens = [tokenizer(sentences)["input_ids"] for sentences in prompts.values()]
        with inference(torch.device("cpu"), "fp32"):
            means = [self._embedded(sentences, tokenizer).mean(0) for sentences in prompts.values()]
        # Not among the weights: its last digits differ between machines, and a model's identity must not.
        self.register_buffer("class_embeddings", functional.normalize(torch.stack(means)), persistent=False)
        del self.model.text_model
        self.eval()

    @property
    def has_bias(self) -> bool:
        """Whether the model was trained with a sigmoid, as SigLIP, so that a logit means something alone."""
        return getattr(self.model, "logit_bias", None) is not None

    def forward(self, inputs: Tensor) -> Tensor:
        embeddings = _pooled(self.model.get_image_features(pixel_values=inputs))
        with torch.autocast(inputs.device.type, enabled=False):  # the scale is about 100
            cosines = functional.normalize(embeddings.float()) @ self.class_embeddings.T
            logits: Tensor = cosines * self.model.logit_scale.exp()
            return logits + self.model.logit_bias if self.has_bias else logits

    def _embedded(self, sentences: list[str], tokenizer: Any) -> Tensor:
        """Sentences×width normalised embeddings. SigLIP reads the last position, so it needs full padding."""
        config = self.model.config
        padding: dict[str, Any] = {"padding": True}
        if "siglip" in config.model_type:
            padding = {"padding": "max_length", "max_length": config.text_config.max_position_embeddings}
        parts = []
        for start in range(0, len(sentences), _SENTENCES_AT_A_TIME):
            tokens = tokenizer(
                sentences[start : start + _SENTENCES_AT_A_TIME], return_tensors="pt", **padding
            )
            parts.append(_pooled(self.model.get_text_features(**tokens)))
        return functional.normalize(torch.cat(parts))


def is_clip_like(model: object) -> bool:
    """Whether a transformers model embeds images and texts in one space, with a learnt scale."""
    needed = ("get_image_features", "get_text_features", "logit_scale", "text_model")
    return all(hasattr(model, name) for name in needed)


def _pooled(features: Any) -> Tensor:
    """transformers 4 gives the embeddings themselves, and transformers 5 an object that holds them."""
    return features if isinstance(features, Tensor) else features.pooler_output


def _check_readable(prompts: Prompts, tokenizer: Any, most_tokens: int) -> None:
    """Refuse a sentence that the model would read only in part, and classes that it cannot tell apart."""
    class_by_tokens: dict[frozenset[tuple[int, ...]], str] = {}
    for name, sentences in prompts.items():
        tokens = tokenizer(sentences, verbose=False)["input_ids"]
        words = tokenizer(sentences, add_special_tokens=False, verbose=False)["input_ids"]
        for sentence, all_ids, word_ids in zip(sentences, tokens, words, strict=True):
            if len(all_ids) > most_tokens:
                raise InputError(
                    f"A sentence of '{name}' has {len(all_ids)} tokens, and the model reads {most_tokens}. "
                    f"Shorten it: '{sentence[:60]}…'"
                )
            if not word_ids or tokenizer.unk_token_id in word_ids:
                raise InputError(
                    f"The model's tokenizer cannot read all of '{sentence}'. Reword it, or check that the "
                    "tokenizer was saved beside the model."
                )
        twin = class_by_tokens.setdefault(frozenset(map(tuple, tokens)), name)
        if twin != name:
            raise InputError(f"To the model, '{twin}' and '{name}' have the same sentences. Reword one.")
