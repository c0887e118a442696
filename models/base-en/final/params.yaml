# The second training of base-en. Its data, and so its loudness, are the parent folder's.

metadata:
  level: all

codec:
  name: mimi

model:
  recipe: flow
  width: 256
  layers: 8
  phonemes: {dropout: 0.1}
  flow: {pitch: true, voice_width: 192, voice_layers: 2, prompt_heads: 3}

train:
  warm_start: {from: ../artifacts/model}
  steps: 2500
  sampling: {weights: {kathleen: 1.5}}
  pack_tokens: 4200
  packs_per_step: 2
  processes: 2
  optimizer: muon
  learning_rate: 0.004
  weight_decay: 0.05
  warmup_steps: 30
  anneal_share: 0.85
  prompt_dropout: 0
  prompt: {min_seconds: 1.5, max_seconds: 5.0, default_speaker: kathleen/kathleen}
  validate_every: 250
  validation_packs: 2
  checkpoint_every: 100
  seed: 1
  card:
    data: >-
      LibriSpeech's train-clean-5 and dev-clean (Vassil Panayotov, Guoguo Chen, Daniel Povey and
      Sanjeev Khudanpur, CC BY 4.0), from LibriVox's public-domain audiobooks, and Rhasspy's Kathleen
      voice data (CC0). LibriSpeech's 62 readers were played at other speeds, and each such voice
      counts as a speaker below. No speech is synthetic. model_card.md, beside this file, has the
      scores.
    consent: >-
      Kathleen, the default voice, recorded her sentences for speech synthesis. LibriVox's readers
      gave their recordings to the public domain, and were not asked about this model.
    licence: CC BY 4.0, with credit to the data above.

monitor:
  samples: 0
