"""Training examples as files to listen to."""

import itertools
from pathlib import Path

from valle.audio.clip import Audio
from valle.codec.protocol import Codec
from valle.corpus.manifest import manifest_rows
from valle.data.packs import Packs
from valle.storage.atomic import write_json_lines


def write_examples(
    packs: Packs, manifest: Path, codec: Codec, step: int, count: int, folder: Path
) -> list[str]:
    """The first `count` that follow `step` finished steps. Returns a line about each."""
    stream = (fed for at in itertools.count(step) for fed in packs.fed_at(at))
    examples, dataset = list(itertools.islice(stream, count)), packs.dataset
    ids = {i: dataset.label(i, "id") for fed in examples for i in (*fed.spoken, *fed.prompting)}
    wanted = set(ids.values())
    texts = {u.id: u.text for u in manifest_rows(manifest) if u.id in wanted}
    rows, lines = [], []
    for number, fed in enumerate(examples):
        files = {"prompt": f"{number:03d}-prompt.wav", "target": f"{number:03d}-target.wav"}
        for name, codes in zip(files.values(), (fed.prompt, fed.audio), strict=True):
            Audio(codec.decode(codes), codec.sample_rate).save(folder / name)
        text = " ".join(texts.get(ids[i], "?") for i in fed.spoken)
        facts = {
            "text": text,
            "symbols": " ".join(symbol for i in fed.spoken for symbol in dataset.phonemes(i)),
            "language": dataset.label(fed.spoken[0], "language"),
            "level": fed.level + 1,
            "target_ids": [ids[i] for i in fed.spoken],
            "prompt_ids": [ids[i] for i in fed.prompting],
            "prompt_text": texts.get(ids[fed.prompting[0]]) if fed.with_transcript else None,
        }
        rows.append(files | facts)
        lines.append(f"{number:03d}  level {fed.level + 1}  {text}")
    for stale in folder.glob("[0-9][0-9][0-9]-*.wav"):  # of an earlier, longer call
        if stale.name[4:] in ("prompt.wav", "target.wav") and int(stale.name[:3]) >= count:
            stale.unlink()
    write_json_lines(folder / "examples.jsonl", rows)
    return lines
