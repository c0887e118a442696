# The translation preset, at a size that two CPU cores can train. It needs valle[translation].
# See docs/experimental.md and docs/params.md of valle's repository.

corpus:
  path: data/corpus  # a TSV of src_audio, tgt_text, tgt_audio and tgt_lang, or its folder

text:
  symbols: tokenizer
  pieces: 1000  # learnt from the target texts; or name a SentencePiece model as `tokenizer`

metadata:
  max_source_duration: 20.0  # seconds
  max_duration: 20.0  # of the target

codec:
  name: embedded  # trained on the target speech
  embedded:
    steps: 800

align:  # used only by aligned models: see docs/voice.md
  max_misfit: 0.5

dataset:
  shard_utterances: 10000

augment: {}

model:
  width: 128
  heads: 4
  layers: 4

train:
  steps: 1200
  tasks: {speak: 1, translate: 9}
  translate_from: mel  # or codes, with a pretrained codec
  loss_weights:
    text: 4  # a text has far fewer targets than its speech
  warm_start:
    from: null  # a model, with `blocks: [transformer]` if its codec or its symbols differ
  pack_tokens: 2400  # positions per forward pass
  packs_per_step: 1
  optimizer: muon
  learning_rate: 0.004
  anneal_share: 0.4
  nar_share: 0.25
  engine: torch  # or deepspeed
  processes: 1  # on each host; raise packs_per_step with it
  zero_stage: 0  # for deepspeed

monitor:  # DVC reruns nothing for these
  samples: 0

evaluate:
  sentences: 12
  task_sentences: 24
  recogniser: openai/whisper-base
  speaker_judge: spectral

registry:  # for the flows; DVC reruns nothing for these
  name: valle-translation
