"""What an ar+nar model can do besides plain synthesis, by their keys in `train.tasks`.

Tasks are drawn in this order, so a new one goes last.
"""

PLUGINS = {
    "tasks": {
        "continuation": "valle.tasks.continuation:Continuation",
        "denoise": "valle.tasks.denoise:Denoise",
        "remove_speech": "valle.tasks.denoise:RemoveSpeech",
        "extract": "valle.tasks.extract:Extract",
        "edit": "valle.tasks.edit:Edit",
        "edit_noisy": "valle.tasks.edit:EditNoisy",
        "transcribe": "valle.tasks.transcribe:Transcribe",
        "convert": "valle.tasks.convert:Convert",
    },
}
