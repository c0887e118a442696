# The data of base-en, and its first training. final/params.yaml has the second.

corpus:
  path: data/voices
  language: en-us
  others: [{path: data/kathleen}]

metadata:
  max_duration: 40.0
  trim: all
  level: all
  validation_share: 0.01
  test_share: 0.005
  unseen_speaker_share: 0  # voices.py holds whole readers out

codec:
  name: mimi

align:
  max_misfit: 0.5

dataset:
  punctuate: true

model:
  recipe: flow
  width: 256
  layers: 8
  phonemes: {dropout: 0.1}
  flow: {pitch: true, voice_width: 192, voice_layers: 2, prompt_heads: 3}

train:
  steps: 2000
  sampling: {weights: {kathleen: 0}}
  pack_tokens: 4200
  packs_per_step: 2
  optimizer: muon
  learning_rate: 0.006
  weight_decay: 0.05
  warmup_steps: 30
  anneal_share: 0.2
  prompt_dropout: 0.05
  processes: 2
  prompt: {min_seconds: 1.5, max_seconds: 5.0}
  validate_every: 250
  validation_packs: 2
  checkpoint_every: 100

monitor:
  samples: 0
