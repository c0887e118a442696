"""Noisy, mixed and disguised speech as codes, and transcripts: whatever `train.tasks` needs."""

from valle.data.augmented import writing
from valle.data.tasks import needed_views
from valle.extras import import_extra
from valle.params import Params
from valle.stages import places
from valle.storage.atomic import remove_leftovers


def run(params: Params) -> None:
    remove_leftovers(places.AUGMENTED.parent, places.AUGMENTED.name)
    if not (views := needed_views(params.train)):
        nothing: dict[str, object] = {"dataset": None, "views": [], "versions": 1, "alphabet": ""}
        with writing(places.AUGMENTED, nothing):  # DVC wants an output
            return
    if params.train.tasks.translate:
        import_extra("sacrebleu")  # now, and not after the training
    from valle.bundle import require_codec
    from valle.data.augmenting import augment
    from valle.data.dataset import Dataset
    from valle.data.encoding import CodecPool

    dataset = Dataset(places.DATASET)
    require_codec(places.CODEC, dataset.codec.fingerprint)
    codecs = CodecPool(places.CODEC)
    augment(places.MANIFEST, dataset, codecs, views, params.augment, places.AUGMENTED)
