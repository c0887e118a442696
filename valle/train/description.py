"""What a model about to be trained will say of itself."""

from valle.bundle import Base, ModelDescription
from valle.data.augmented import Augmented
from valle.data.dataset import Dataset, steps_per_frame
from valle.data.flow_packs import needs_no_prompt
from valle.data.loader import symbols_of, vocabulary_of
from valle.data.prompts import PromptSampler
from valle.data.tasks import HEARING_LEVEL, SPEAK, SPECTRUM_RATE, SPECTRUM_SIZE
from valle.errors import ValleError
from valle.model.config import ModelConfig
from valle.train.config import TrainConfig
from valle.train.distillation import Teacher
from valle.train.initial_weights import InitSource


def describe(
    dataset: Dataset,
    model: ModelConfig,
    config: TrainConfig,
    origin: InitSource,
    augmented: Augmented | None = None,
    teacher: Teacher | None = None,
    vector_size: int = 0,
) -> ModelDescription:
    """A parent's or a teacher's symbols keep their ids and its clock its pace; new ones follow."""
    parent, text, tasks = origin.tables, dataset.inventory, [*config.tasks.trained()]
    tables = parent or (teacher.description if teacher else None)
    symbols = symbols_of(dataset, config, augmented, tables.symbols if tables else ())
    vocabulary = vocabulary_of(dataset, symbols)
    longest = int(dataset.frames[dataset.indices("train")].max())
    seconds = max(phase.max_duration or longest for phase in config.by_phase().values())
    longest = min(longest, int(seconds * dataset.codec.frame_rate))
    longest *= tasks != [SPEAK]
    plain_prompts = config.prompt.model_copy(update={"most_similar": None})
    knows_texts = PromptSampler(dataset, dataset.indices("train"), plain_prompts).gives_transcripts
    if tables is not None:
        vocabulary = tables.vocabulary.model_copy(update={"symbols": len(symbols)})
    steps = steps_per_frame(dataset.codec.frame_rate) * model.is_aligned
    vocabulary = vocabulary.changed({"steps_per_frame": steps, "vector_size": vector_size})
    is_flow, has_own_voice = model.recipe == "flow", needs_no_prompt(dataset, model)
    source = parent.longest_source if parent else 0.0
    if config.tasks.translate and augmented is not None:
        is_mel = config.translate_from == "mel"
        vocabulary = vocabulary.changed({"features": SPECTRUM_SIZE * is_mel})
        rate = SPECTRUM_RATE if is_mel else dataset.codec.frame_rate
        source = max(source, augmented.longest("original") / rate)
    if parent is not None:
        text, knows_texts = text.after(parent.text), knows_texts or parent.knows_prompt_text
    if parent is not None and (origin.checkpoint or config.warm_start.blocks == ("*",)):
        tasks, longest = [*tasks, *parent.tasks], max(longest, parent.longest_frames)
    if config.tasks.transcribe and not model.lora.adapts(HEARING_LEVEL):
        raise ValleError("train.tasks.transcribe runs as level 2. Add 2 to model.lora.levels.")
    description = ModelDescription(
        model=model,
        vocabulary=vocabulary,
        symbols=symbols.symbols,
        text=text,
        max_prompt_seconds=config.prompt.max_seconds,
        knows_prompt_text=knows_texts and not is_flow,
        codec_fingerprint=dataset.codec.fingerprint,
        provenance={},
        speaks_unprompted=config.prompt_dropout > 0 or has_own_voice,
        has_own_voice=has_own_voice,
        can_be_guided=config.text_dropout > 0,
        tasks=tuple(dict.fromkeys(tasks)),
        longest_frames=longest,
        base=_base(model, origin, dataset) if model.lora.rank else None,
        longest_source=source,
    )
    if model.hypernet.rank:
        description = _with_hypernet(description, origin, dataset)
    if teacher is not None:
        teacher.require_reading(description)
    return description


def _with_hypernet(own: ModelDescription, origin: InitSource, dataset: Dataset) -> ModelDescription:
    """It speaks as its base does, since that stays as it is."""
    assert origin.tables is not None  # `read_origin` asks for a whole model
    if not (base := origin.tables).speaks_unprompted:
        raise ValleError("model.hypernet needs a model that was trained with train.prompt_dropout.")
    if new := set(dataset.inventory.trained) - set(base.text.trained):
        raise ValleError(
            f"The model never learnt the symbols {' '.join(sorted(new))} of this corpus. "
            "Fine-tune it first, or train the hypernetwork on the model's own corpus."
        )
    named = base.hypernet_base or Base(
        fingerprint=origin.fingerprint or "", symbols=len(base.symbols)
    )
    return own.changed(
        {"hypernet_base": named, "speaks_unprompted": True, "can_be_guided": base.can_be_guided}
    )


def _base(model: ModelConfig, origin: InitSource, dataset: Dataset) -> Base:
    assert origin.tables is not None  # `read_origin` asks for a whole model
    parent, lora, levels = origin.tables, model.lora, dataset.codec.levels
    if max(lora.levels or [1]) > levels:
        raise ValleError(f"model.lora.levels: the codec has {levels} levels. Name none above.")
    if not lora.embeddings and (new := set(dataset.inventory.trained) - set(parent.text.trained)):
        raise ValleError(
            f"The model never learnt the symbols {' '.join(sorted(new))} of this corpus. Set "
            "model.lora.embeddings to true."
        )
    return parent.base or Base(fingerprint=origin.fingerprint or "", symbols=len(parent.symbols))
