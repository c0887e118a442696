"""Speech recognition with Whisper."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from valle.audio.clip import Audio, Samples, resample
from valle.gpu import FastPath, batch_scale, has_fast_paths, relative_error
from valle.hardware import all_devices, best_device, product_dtype
from valle.kernels import speed_up_whisper
from valle.pretrained import UnavailableModelError, load_pretrained, load_pretrained_model
from valle.storage.cache import Cache
from valle.storage.hashing import hash_bytes, hash_values
from valle.text.languages import base_language

_RATE = 16_000
_WINDOW = 30 * _RATE
_FALLBACK_BEAMS = 3
_LANGUAGES_KEPT = 10
_BATCH = 4  # keeps whisper-small within 3 GB
_DECODING_VERSION = 2  # raise it when a change here alters transcripts, to retire cache entries
_WHISPER_CODES = {"cmn": "zh", "nb": "no"}


def _load(name: str, device: torch.device) -> Any:
    model = load_pretrained_model("WhisperForConditionalGeneration", name, dtype=torch.float32)
    model.to(device)
    if not has_fast_paths(device):
        speed_up_whisper(model, product_dtype(device))
    return model


class WhisperRecogniser:
    """Greedy Whisper, given the language and nothing of the expected text."""

    def __init__(self, name: str, on_every_gpu: bool = False) -> None:
        self._processor = load_pretrained("WhisperProcessor", name)
        self._models = [
            _load(name, device) for device in (all_devices() if on_every_gpu else [best_device()])
        ]
        self._model, dtype = self._models[0], product_dtype(self._models[0].device)
        self._batch = _BATCH * batch_scale(self._model.device) * len(self._models)
        self._name, self.half = (
            name,
            FastPath("Whisper in fp16", has_fast_paths(self._model.device)),
        )
        self.spellings: Mapping[str, str] = (
            self._processor.tokenizer.english_spelling_normalizer or {}
        )
        # A name can come to mean other weights, so a sample of each tensor is in the cache key.
        sample = torch.cat([p.detach().flatten()[::101] for p in self._model.parameters()])
        settings = self._model.generation_config.to_json_string()
        weights = hash_bytes(sample.cpu().numpy().tobytes())
        self._identity = hash_values(weights, settings, str(dtype), _DECODING_VERSION)

    def _language_options(self, language: str) -> dict[str, str]:
        code = base_language(language)
        code = _WHISPER_CODES.get(code, code)
        settings = self._model.generation_config
        if getattr(settings, "is_multilingual", False):
            if f"<|{code}|>" in settings.lang_to_id:
                return {"language": code, "task": "transcribe"}
        elif code == "en":
            return {}
        raise UnavailableModelError(
            f"{self._name} does not know {language}. Name a Whisper that does."
        )

    @torch.inference_mode()
    def spoken_languages(self, clips: Sequence[Audio], cache: Cache) -> dict[str, float]:
        """The probability of each language, by Whisper's code, in the clips' first 30 seconds."""
        settings = self._model.generation_config
        if not getattr(settings, "is_multilingual", False):
            return {"en": 1.0}
        samples = np.concatenate([resample(clip, _RATE) for clip in clips])[:_WINDOW]
        key = hash_values(self._identity, "languages", hash_bytes(samples.tobytes()))
        if (known := cache.get(key)) is None:
            logits = self._first_logits(self._model, samples)
            probabilities = logits[list(settings.lang_to_id.values())].softmax(0).tolist()
            codes = (token.strip("<|>") for token in settings.lang_to_id)
            ranked = sorted(zip(probabilities, codes, strict=True), reverse=True)[:_LANGUAGES_KEPT]
            cache.update({key: (known := json.dumps({code: p for p, code in ranked}).encode())})
        return dict(json.loads(known))

    def transcribe(self, clips: Sequence[Audio], language: str, cache: Cache) -> Iterator[str]:
        options = self._language_options(language)
        for start in range(0, len(clips), self._batch):
            batch = [resample(clip, _RATE) for clip in clips[start : start + self._batch]]
            keys = [hash_values(self._identity, options, hash_bytes(s.tobytes())) for s in batch]
            new = {
                k: samples for k, samples in zip(keys, batch, strict=True) if cache.get(k) is None
            }
            windows = [
                (key, samples[offset : offset + _WINDOW])
                for key, samples in new.items()
                for offset in range(0, len(samples), _WINDOW)
            ]
            transcripts = dict.fromkeys(new, b"")
            texts = self._decode_on_all([window for _, window in windows], options)
            for (key, _), text in zip(windows, texts, strict=True):
                transcripts[key] += text.encode()
            cache.update(transcripts)
            yield from ((cache.get(key) or b"").decode().strip() for key in keys)

    def _decode_on_all(self, windows: list[Samples], options: dict[str, str]) -> list[str]:
        """Each device takes a share."""
        if (
            windows
            and self.half.is_on is None
            and self.half.check(partial(self._half_error, windows[0]))
        ):
            for model in self._models:
                model.half()
        if len(self._models) == 1:
            return self._decode(self._model, windows, options)
        size = -(-len(windows) // len(self._models))
        shares = (windows[n * size : (n + 1) * size] for n in range(len(self._models)))
        with ThreadPoolExecutor(len(self._models)) as pool:
            decoded = pool.map(partial(self._decode, options=options), self._models, shares)
            return [text for texts in decoded for text in texts]

    @torch.inference_mode()
    def _half_error(self, window: Samples) -> float:
        models = (copy.deepcopy(self._model).half(), self._model)
        return relative_error(*([self._first_logits(model, window)] for model in models))

    def _first_logits(self, model: Any, window: Samples) -> Any:
        start = torch.tensor(
            [[model.generation_config.decoder_start_token_id]], device=model.device
        )
        return model(self._features(model, [window]), decoder_input_ids=start).logits[0, -1].float()

    def _features(self, model: Any, windows: list[Samples]) -> Any:
        features = self._processor(windows, sampling_rate=_RATE, return_tensors="pt")
        return features.input_features.to(model.device, model.dtype)

    @torch.inference_mode()
    def _decode(
        self, model: Any, windows: list[Samples], options: dict[str, str], beams: int = 1
    ) -> list[str]:
        if not windows:
            return []
        # Whisper can loop on a few words. Nobody speaks this fast, so only a loop meets the limit.
        limits = [12 + 12 * len(window) // _RATE for window in windows]
        tokens = model.generate(
            self._features(model, windows),
            max_new_tokens=max(limits),
            do_sample=False,
            num_beams=beams,
            **({"length_penalty": 0.0} if beams > 1 else {}),
            **options,
        )
        texts = []
        for row, limit, window in zip(tokens, limits, windows, strict=True):
            words = row[row < self._processor.tokenizer.eos_token_id]  # special tokens come last
            if len(words) >= limit and beams == 1:
                # A loop is likely word by word but not as a whole, so a search gets past it.
                texts += self._decode(model, [window], options, _FALLBACK_BEAMS)
            else:
                texts.append(self._processor.decode(words[:limit]))
        return texts
