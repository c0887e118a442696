# The adapters preset: a network that makes an adapter from a few seconds of a voice.
# See docs/experimental.md and docs/params.md of valle's repository.
# It needs a trained model in base/. Keep corpus, text, metadata and the model's size as that had them.

corpus:
  path: data/corpus  # many speakers
  language: auto

text:
  symbols: phonemes

metadata:
  test_share: 0.04
  unseen_speaker_share: 0.05  # the adapters are scored on these

codec:
  from: base  # a folder, an s3:// URL or a models:/ URI

align:  # used only by aligned models: see docs/voice.md
  max_misfit: 0.5

dataset:
  shard_utterances: 10000

augment: {}

model:
  width: 128
  heads: 4
  layers: 4
  hypernet:
    rank: 4
    gatherer: perceiver  # or pooler

train:
  warm_start:
    from: base  # the same model
  steps: 600
  pack_tokens: 2400  # positions per forward pass
  packs_per_step: 1
  optimizer: adamw
  learning_rate: 0.003
  weight_decay: 0.01
  anneal_share: 0.4
  nar_share: 0.45
  prompt_dropout: 0
  prompt:
    min_seconds: 1.5
    max_seconds: 2.5
    transcript_share: 0
  engine: torch  # or deepspeed
  processes: 1  # on each host; raise packs_per_step with it
  zero_stage: 0  # for deepspeed

monitor:  # DVC reruns nothing for these
  samples: 0

evaluate:
  sentences: 12
  task_sentences: 64
  recogniser: openai/whisper-base
  speaker_judge: spectral

registry:  # for the flows; DVC reruns nothing for these
  name: valle-adapters
