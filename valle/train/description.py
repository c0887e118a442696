"""What a model that is about to be trained will say of itself."""

from valle.bundle import Base, ModelDescription
from valle.data.augmented import Augmented
from valle.data.dataset import Dataset, steps_per_frame
from valle.data.loader import symbols_of, vocabulary_of
from valle.data.prompts import PromptSampler
from valle.errors import ValleError
from valle.model.config import ModelConfig
from valle.recipe import recipe_for
from valle.task import SPEAK, tasks_named
from valle.train.config import TrainConfig
from valle.train.distillation import Teacher
from valle.train.initial_weights import InitSource


def describe(
    dataset: Dataset,
    model: ModelConfig,
    config: TrainConfig,
    source: InitSource,
    augmented: Augmented | None = None,
    teacher: Teacher | None = None,
    vector_size: int = 0,
) -> ModelDescription:
    """A parent's or a teacher's symbols keep their ids and its clock its pace; new ones follow."""
    parent, text, names = source.parent, dataset.inventory, [*config.tasks.trained()]
    tasks, frame_rate = tasks_named(names).values(), dataset.codec.frame_rate
    earlier = parent or (teacher.description if teacher else None)
    symbols = symbols_of(dataset, config, augmented, earlier.symbols if earlier else ())
    vocabulary = earlier.vocabulary if earlier else vocabulary_of(dataset, symbols)
    steps = steps_per_frame(frame_rate) * model.is_aligned
    sizes = {"symbols": len(symbols), "steps_per_frame": steps, "vector_size": vector_size}
    vocabulary = vocabulary.changed(sizes)
    for task in tasks:
        vocabulary = task.vocabulary(vocabulary, config)

    longest = int(dataset.frames[dataset.indices("train")].max())
    seconds = max(phase.max_duration or longest for phase in config.by_phase().values())
    longest = min(longest, int(seconds * frame_rate)) * (names != [SPEAK])
    plain_prompts = config.prompt.changed({"most_similar": None})
    knows_texts = PromptSampler(dataset, dataset.indices("train"), plain_prompts).gives_transcripts
    if parent is not None:
        text, knows_texts = text.after(parent.text), knows_texts or parent.knows_prompt_text
    if parent is not None and (source.checkpoint or config.warm_start.blocks == ("*",)):
        names, longest = [*names, *parent.tasks], max(longest, parent.longest_frames)

    description = ModelDescription(
        model=model,
        vocabulary=vocabulary,
        symbols=symbols.symbols,
        text=text,
        max_prompt_seconds=config.prompt.max_seconds,
        knows_prompt_text=knows_texts,
        codec_fingerprint=dataset.codec.fingerprint,
        provenance={},
        speaks_unprompted=config.prompt_dropout > 0,
        default_speaker=config.prompt.default_speaker,
        can_be_guided=config.text_dropout > 0,
        tasks=tuple(dict.fromkeys(names)),
        longest_frames=longest,
        base=_base(model, source, dataset) if model.lora.rank else None,
        longest_source=parent.longest_source if parent else 0.0,
    )
    for task in tasks:
        description = task.describe(description, source, augmented, frame_rate)
    description = recipe_for(model, vocabulary).describe(description, source, dataset)
    if teacher is not None:
        teacher.require_compatible(description)
    return description


def _base(model: ModelConfig, source: InitSource, dataset: Dataset) -> Base:
    assert source.parent is not None  # `read_init_source` asks for a whole model
    parent, lora, levels = source.parent, model.lora, dataset.codec.levels
    if max(lora.levels or [1]) > levels:
        raise ValleError(f"model.lora.levels: the codec has {levels} levels. Name none above.")
    if not lora.embeddings and (new := set(dataset.inventory.trained) - set(parent.text.trained)):
        raise ValleError(
            f"The model never learnt the symbols {' '.join(sorted(new))} of this corpus. Set "
            "model.lora.embeddings to true."
        )
    return parent.base or Base(fingerprint=source.fingerprint or "", symbols=len(parent.symbols))
