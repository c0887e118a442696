# The voice preset: a voice that reads any sentence, from minutes of speech, without a GPU.
# Every param is explained in docs/params.md of valle's repository.

corpus:
  path: data/synthetic-narrator # `valle inspect` shows how it is read
  language: auto  # or en-gb, de, French, ...

text:
  symbols: phonemes  # or characters, or tokenizer

metadata:
  min_duration: 0.5  # seconds
  max_duration: 30.0
  trim: all  # the silence around each recording
  level: all
  validation_share: 0.02
  test_share: 0.05

codec:
  name: mimi  # downloaded once, and shared by all projects
  mimi:
    levels: 32

align:
  max_misfit: 0.5  # an utterance that fits its transcript worse is left out

dataset:
  shard_utterances: 10000

augment:  # used only for noisy prompts: see docs/tasks.md
  versions: 2

model:  # as base-en has it; with any change, training starts from scratch
  recipe: flow
  width: 256
  layers: 8
  phonemes: {dropout: 0.1}
  flow: {pitch: true, voice_width: 192, voice_layers: 2, prompt_heads: 3}

train:
  warm_start:
    from: base-en#67b9e431f1248daf58f21beee12551ac5fe41434ef062febddd0eca30bbc74f0
    otherwise: {epochs: 80, learning_rate: 0.005}  # from scratch, as for another language
  epochs: 30  # so the steps follow from the corpus's size,
  steps: 40000  # up to this many
  patience: 12  # validations without a new best, after which it stops and keeps the best
  pack_tokens: 3200  # symbols and frames per forward pass
  packs_per_step: 1
  optimizer: muon
  learning_rate: 0.002
  weight_decay: 0.15
  warmup_steps: 10
  anneal_share: 0.6
  dropout: 0.1
  precision: auto  # bf16 where the hardware has it
  validate_every: 125
  checkpoint_every: 250
  seed: 0
  engine: torch  # or deepspeed
  processes: 1  # on each host; raise packs_per_step with it
  zero_stage: 0  # for deepspeed

monitor:  # DVC reruns nothing for these
  samples: 2
  sample_every: 2000

evaluate:
  sentences: 32
  recogniser: openai/whisper-base
  speaker_judge: resemblyzer
  mos_judge: distill-mos

registry:  # for the flows; DVC reruns nothing for these
  name: valle
  sentences: 200  # on which a challenger meets the champion
  min_sentences: 10
  first_max_wer: 0.25
  first_max_mos_loss: 0.6
