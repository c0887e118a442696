"""What a corpus of a given size can give, and which preset fits it."""

from valle.text.counting import length_of

LITTLE_HOURS, ENOUGH_HOURS, HOURS_FOR_CODES = 0.3, 0.9, 100.0


def advise(hours: float, speakers: int, has_recordings: bool = True) -> tuple[str, str]:
    """A preset's name, and the reason."""
    if hours < HOURS_FOR_CODES and not has_recordings:
        return "quarter", (
            f"These codes suit only VALL-E's AR and NAR models, for which {hours:.1f} hours are "
            "little: set model.aligned to true. The voice preset needs the recordings."
        )
    if hours >= HOURS_FOR_CODES:
        preset = "quarter" if hours < 300 else "half" if hours < 1000 else "full"
        return preset, (
            f"{hours:,.0f} hours are enough for VALL-E's AR and NAR models, which need GPUs. The "
            f"{preset} preset is sized for that, and has never been trained. The voice preset "
            "needs no GPU, but is too small to use all of this speech."
        )
    amount = length_of(hours)
    if hours < LITTLE_HOURS:
        outcome = (
            "is too little to learn a clear voice from scratch: expect wrong words and a rough "
            "sound. Record about an hour, or, if you have a trained model, use `valle finetune`"
        )
    elif hours < ENOUGH_HOURS:
        outcome = "can give a voice that reads any sentence; an hour gives a clearer one"
    else:
        outcome = "can give a natural voice that reads any sentence"
    voices = (
        "It will speak in this one voice, with no prompt."
        if speakers == 1
        else f"A prompt will choose among the {speakers:,} voices; expect other voices to sound "
        "like one of them."
    )
    return (
        "voice",
        f"With the voice preset, which needs no GPU, {amount} of speech {outcome}. {voices}",
    )
