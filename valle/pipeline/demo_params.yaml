# The demo preset: a small model that two CPU cores can train.
# Every param is explained in docs/params.md of valle's repository.

corpus:
  path: data/demo  # `valle inspect` shows how it is read
  language: auto  # or en-gb, de, French, ...

text:
  symbols: phonemes  # or characters, or tokenizer

metadata:
  min_duration: 0.5  # seconds
  max_duration: 30.0
  min_utterances_per_speaker: 1
  test_share: 0.04

codec:
  name: embedded  # trained on the corpus; encodec, vocos and dac are downloaded
  embedded:
    steps: 1600

align:  # used only by aligned models: see docs/voice.md
  max_misfit: 0.5

dataset:
  shard_utterances: 10000

augment:  # used only for train.tasks and noisy prompts: see docs/tasks.md
  versions: 2

model:
  width: 128
  heads: 4
  layers: 4

train:
  steps: 1800
  pack_tokens: 2400  # positions per forward pass
  packs_per_step: 1
  optimizer: muon
  learning_rate: 0.005
  anneal_share: 0.4
  nar_share: 0.45
  prompt:
    max_seconds: 2.5
  precision: auto  # bf16 where the hardware has it
  validate_every: 200
  checkpoint_every: 200
  seed: 0
  engine: torch  # or deepspeed
  processes: 1  # on each host; raise packs_per_step with it
  zero_stage: 0  # for deepspeed

monitor:  # DVC reruns nothing for these
  samples: 2
  sample_every: 700

evaluate:
  sentences: 32
  recogniser: openai/whisper-base
  speaker_judge: spectral  # fitted to the corpus, so it needs no download

registry:  # for the flows; DVC reruns nothing for these
  name: valle
  sentences: 200  # on which a challenger meets the champion
  first_max_wer: 0.25
