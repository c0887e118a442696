# A GPU preset: a recipe for 555 hours of speech on 8 GPUs. It has NOT been run.
# Every param is explained in docs/params.md of valle's repository.

corpus:
  path: data/corpus  # `valle inspect` shows how it is read
  language: auto  # or en-gb, de, French, ...

text:
  symbols: phonemes  # or characters, or tokenizer

metadata:
  min_duration: 1.0  # seconds
  max_duration: 30.0
  min_utterances_per_speaker: 2
  recogniser: openai/whisper-large-v3-turbo  # for recordings without transcripts
  validation_share: 0.005
  test_share: 0.005

codec:
  name: mimi
  mimi:
    levels: 8

align:
  max_misfit: 0.5  # an utterance that fits its transcript worse is left out

dataset:
  shard_utterances: 10000

augment:  # used only for train.tasks and noisy prompts: see docs/tasks.md
  versions: 2

model:
  width: 256
  heads: 4
  layers: 12
  aligned: true
  codec_vectors: true
  phonemes:
    width: 256
    layers: 4
    dropout: 0.1

# With 555 hours of speech (LibriTTS, say), a step is about 18 minutes of audio and 100,000 steps
# are about 55 epochs. With 54 hours, the 60 epochs end the run at about step 10,000.
# The 8 packs divide evenly among 1, 2, 4 or 8 GPUs.
train:
  engine: deepspeed
  zero_stage: 1
  processes: auto  # one per GPU
  nodes: 1
  epochs: 60  # so the steps follow from the corpus's size,
  steps: 100000  # up to this many
  patience: 20  # validations without a new best, after which it stops and keeps the best
  pack_tokens: 5120  # positions per forward pass; `valle plan` shows what fits
  packs_per_step: 8  # over all GPUs
  optimizer: adamw
  learning_rate: 0.001
  warmup_steps: 2000
  anneal_share: 0.2
  dropout: 0.1
  nar_share: 0.5
  code_dropout: 0.05
  tasks: {speak: 5, continuation: 1}  # the second for `valle evaluate --protocol continuation`
  prompt:
    min_seconds: 2.0
    max_seconds: 8.0
    own_share: 0.3  # how often it is the opening of the target's own recording
  precision: auto  # bf16 where the hardware has it
  validate_every: 500
  checkpoint_every: 1000
  seed: 0

monitor:  # DVC reruns nothing for these
  samples: 8
  sample_every: 5000
  recogniser: openai/whisper-small

evaluate:
  sentences: 200
  recogniser: openai/whisper-large-v3-turbo
  speaker_judge: microsoft/wavlm-base-plus-sv

registry:  # for the flows; DVC reruns nothing for these
  name: valle
  sentences: 200  # on which a challenger meets the champion
  first_max_wer: 0.25
  first_max_mos_loss: 0.6
