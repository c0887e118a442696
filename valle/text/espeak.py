"""eSpeak NG through its C API: phonemes, and synthetic speech for the demo."""

import ctypes
import threading
from functools import cache

import espeakng_loader
import numpy as np

from valle.audio.clip import Audio
from valle.errors import ValleError

_SYNCHRONOUS, _DO_NOT_EXIT = 2, 0x8000
_UTF8, _IPA, _BY_CHARACTER = 1, 2, 1
_RATE, _VOLUME, _PITCH, _WORD_GAP = 1, 2, 3, 7
_WITHOUT_DICTIONARY = ("fo", "kaa", "xex")  # the wheel has no dictionary for these
_SEPARATOR = "\u200c"
_OnSamples = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p
)
_lock = threading.Lock()  # the library keeps its voice and its buffers in globals


class _VoiceRecord(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("languages", ctypes.c_char_p),
        ("identifier", ctypes.c_char_p),
    )


class _Library:
    def __init__(self) -> None:
        self.c = ctypes.CDLL(espeakng_loader.get_library_path())
        data = espeakng_loader.get_data_path()
        self.sample_rate: int = self.c.espeak_Initialize(
            _SYNCHRONOUS, 0, data.encode(), _DO_NOT_EXIT
        )
        if self.sample_rate <= 0:
            raise ValleError(f"eSpeak NG cannot read {data}. Reinstall valle under a shorter path.")
        self.c.espeak_TextToPhonemes.restype = ctypes.c_char_p
        self.c.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_VoiceRecord))
        self._voice = ""

    def select(self, voice: str) -> None:
        if voice != self._voice:
            self._voice = ""
            if self.c.espeak_SetVoiceByName(voice.encode()):
                raise ValleError(f"eSpeak NG has no voice {voice!r}. Reinstall espeakng-loader.")
            self._voice = voice


_library = cache(_Library)


@cache
def voices() -> dict[str, tuple[str, str]]:
    """Map each language code to its voice's identifier and English name."""
    found: dict[str, tuple[str, str]] = {}
    with _lock:
        for pointer in _library().c.espeak_ListVoices(None):
            if not pointer:
                break
            record = pointer.contents
            code = record.languages[1:].decode().lower()  # the first byte is a priority
            if code not in _WITHOUT_DICTIONARY:
                found.setdefault(code, (record.identifier.decode(), record.name.decode()))
    return found


def phoneme_words(text: str, language: str) -> list[list[str]]:
    """Return each word's IPA phonemes, with eSpeak's stress marks and language switches."""
    identifier = voices()[language][0]
    # Without the space, eSpeak can keep a last letter and prepend it to the next call's text.
    cursor = ctypes.c_char_p(source := f"{text} ".encode())
    clauses = []
    with _lock:
        library = _library()
        library.select(identifier)
        while cursor.value:
            mode = _IPA | ord(_SEPARATOR) << 8
            clauses.append(library.c.espeak_TextToPhonemes(ctypes.byref(cursor), _UTF8, mode))
    del source  # eSpeak moves `cursor` through these bytes, so they had to stay alive
    words = b" ".join(clause or b"" for clause in clauses).decode().split()
    return [[phoneme for phoneme in word.split(_SEPARATOR) if phoneme] for word in words]


def speak(text: str, language: str, variant: str, words_per_minute: int, pitch: int) -> Audio:
    chunks: list[bytes] = []

    def collect(samples: ctypes.c_void_p, count: int, _events: int) -> int:
        if count > 0:
            chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    identifier, callback, source = voices()[language][0], _OnSamples(collect), text.encode()
    with _lock:
        library = _library()
        library.select(f"{identifier}+{variant}")
        library.c.espeak_SetSynthCallback(callback)
        # Breath noise is otherwise seeded by the clock.
        library.c.espeak_ng_SetRandSeed(ctypes.c_long(1))
        settings = {_RATE: words_per_minute, _VOLUME: 70, _PITCH: pitch, _WORD_GAP: 1}
        for parameter, value in settings.items():
            library.c.espeak_SetParameter(parameter, value, 0)
        size = ctypes.c_size_t(len(source) + 1)
        library.c.espeak_Synth(source, size, 0, _BY_CHARACTER, 0, _UTF8, None, None)
    samples = (np.frombuffer(b"".join(chunks), np.int16) / 32768).astype(np.float32)
    return Audio(samples, library.sample_rate)
