"""The augment stage: whatever views of the utterances `train.tasks` and noisy prompts need."""

from valle.data.augmented import needed_views, write_augmented
from valle.extras import import_extra
from valle.params import Params
from valle.pipeline import paths
from valle.storage.files import remove_leftovers
from valle.task import tasks_named


def run(params: Params) -> None:
    remove_leftovers(paths.AUGMENTED.parent, paths.AUGMENTED.name)
    for task in tasks_named(params.train.tasks.trained()).values():
        for package in task.requires:
            import_extra(package)  # now, and not after the training
    if not (views := needed_views(params.train)):
        nothing: dict[str, object] = {"dataset": None, "views": [], "versions": 1, "alphabet": ""}
        with write_augmented(paths.AUGMENTED, nothing):  # DVC wants an output
            return
    from valle.bundle import require_codec
    from valle.data.augment import AugmentContext, augment
    from valle.data.dataset import Dataset
    from valle.data.encoding import CodecPool

    dataset = Dataset(paths.DATASET)
    require_codec(paths.CODEC, dataset.codec.fingerprint)
    context = AugmentContext(paths.MANIFEST, dataset, CodecPool(paths.CODEC), params.augment)
    augment(context, views, paths.AUGMENTED)
