# A GPU preset. It is a starting point that has not been run on a GPU.
# Every param is explained in docs/params.md of valle's repository.

corpus:
  path: data/corpus  # a folder with metadata.csv, or audio with a .txt beside each file
  language: en-us

metadata:
  min_duration: 1.0  # seconds
  max_duration: 30.0
  min_utterances_per_speaker: 2
  validation_share: 0.005
  test_share: 0.005

codec:
  name: encodec
  encodec:
    model: facebook/encodec_24khz
    bandwidth: 6.0  # 8 levels

dataset:
  shard_utterances: 10000

model:
  width: 256
  heads: 4
  layers: 12

train:
  steps: 200000
  pack_tokens: 8192  # positions per forward pass; lower it if memory runs out
  packs_per_step: 8
  optimizer: adamw
  learning_rate: 0.001
  warmup_steps: 2000
  anneal_share: 0.2
  nar_share: 0.5
  code_dropout: 0.05
  prompt:
    min_seconds: 2.0
    max_seconds: 8.0
  precision: auto  # bf16 where the hardware has it
  validate_every: 2000
  checkpoint_every: 2000
  seed: 0

evaluate:
  sentences: 200
  recogniser: openai/whisper-large-v3-turbo
  speaker_judge: microsoft/wavlm-base-plus-sv
