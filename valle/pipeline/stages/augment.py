"""Noisy, mixed and disguised speech as codes, and transcripts: whatever `train.tasks` needs."""

from valle.data.augmented import writing
from valle.data.tasks import needed_views
from valle.extras import import_extra
from valle.params import Params
from valle.pipeline import paths
from valle.storage.files import remove_leftovers


def run(params: Params) -> None:
    remove_leftovers(paths.AUGMENTED.parent, paths.AUGMENTED.name)
    if not (views := needed_views(params.train)):
        nothing: dict[str, object] = {"dataset": None, "views": [], "versions": 1, "alphabet": ""}
        with writing(paths.AUGMENTED, nothing):  # DVC wants an output
            return
    if params.train.tasks.translate:
        import_extra("sacrebleu")  # now, and not after the training
    from valle.bundle import require_codec
    from valle.data.augment import augment
    from valle.data.dataset import Dataset
    from valle.data.encoding import CodecPool

    dataset = Dataset(paths.DATASET)
    require_codec(paths.CODEC, dataset.codec.fingerprint)
    codecs = CodecPool(paths.CODEC)
    augment(paths.MANIFEST, dataset, codecs, views, params.augment, paths.AUGMENTED)
