stages:
  # Always runs, and is quick. Its files change when the corpus or a stage's code does.
  fingerprint:
    cmd: valle fingerprint
    always_changed: true
    outs:
      - artifacts/fingerprint

  metadata:
    cmd: valle metadata
    deps:
      - artifacts/fingerprint/metadata.json
      - artifacts/fingerprint/corpus.jsonl
    params: [corpus, metadata, text]
    outs:
      - artifacts/metadata/manifest.jsonl
      - artifacts/metadata/rejected.jsonl

  codec:
    cmd: valle codec
    deps:
      - artifacts/fingerprint/codec.json
      - artifacts/metadata/manifest.jsonl
    params: [codec]
    outs:
      - artifacts/codec

  # Has work only for the flow recipe, or with model.aligned.
  align:
    cmd: valle align
    deps:
      - artifacts/fingerprint/align.json
      - artifacts/metadata/manifest.jsonl
      - artifacts/codec
    params: [align]
    outs:
      - artifacts/alignment

  hdf5:
    cmd: valle hdf5
    deps:
      - artifacts/fingerprint/hdf5.json
      - artifacts/metadata/manifest.jsonl
      - artifacts/codec
      - artifacts/alignment
    params: [dataset, text]
    outs:
      - artifacts/dataset

  # Has work only if train.tasks or train.prompt.noisy_share asks for some.
  augment:
    cmd: valle augment
    deps:
      - artifacts/fingerprint/augment.json
      - artifacts/metadata/manifest.jsonl
      - artifacts/codec
      - artifacts/dataset
    params: [augment]
    outs:
      - artifacts/augmented

  train:
    cmd: valle train
    deps:
      - artifacts/fingerprint/train.json
      - artifacts/codec
      - artifacts/dataset
      - artifacts/augmented
    params: [model, train]
    outs:
      - artifacts/model
      - artifacts/training

  evaluate:
    cmd: valle evaluate
    deps:
      - artifacts/fingerprint/evaluate.json
      - artifacts/metadata/manifest.jsonl
      - artifacts/alignment
      - artifacts/model
    params: [evaluate]
    outs:
      - artifacts/evaluation/breakdown.json
      - artifacts/evaluation/model_card.md
      - artifacts/evaluation/report.html
      - artifacts/evaluation/samples
      - artifacts/evaluation/scores.json
      - artifacts/evaluation/sentences.jsonl
    metrics:
      - artifacts/evaluation/metrics.json

plots:
  - Loss:
      x: step
      y:
        artifacts/training/curves.json: [train_loss, validation_loss]
  - Word error:
      template: bar_horizontal
      x: wer
      y:
        artifacts/evaluation/scores.json: speech
  - Speaker similarity:
      template: bar_horizontal
      x: similarity
      y:
        artifacts/evaluation/scores.json: speech
