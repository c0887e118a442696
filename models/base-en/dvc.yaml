# A valle project with one more stage before the usual ones, and a second training after them.
stages:
  voices:
    cmd: python voices.py data/LibriSpeech data/voices
    deps: [voices.py, data/LibriSpeech]
    outs:
      - data/voices: {cache: false}

  fingerprint:
    cmd: valle fingerprint
    always_changed: true
    deps: [data/voices]
    outs: [artifacts/fingerprint]

  metadata:
    cmd: valle metadata
    deps: [artifacts/fingerprint/metadata.json, artifacts/fingerprint/corpus.jsonl]
    params: [corpus, metadata]
    outs: [artifacts/metadata/manifest.jsonl, artifacts/metadata/rejected.jsonl]

  codec:
    cmd: valle codec
    deps: [artifacts/fingerprint/codec.json]
    params: [codec]
    outs: [artifacts/codec]

  align:
    cmd: valle align
    deps: [artifacts/fingerprint/align.json, artifacts/metadata/manifest.jsonl]
    params: [align]
    outs: [artifacts/alignment]

  hdf5:
    cmd: valle hdf5
    deps:
      - artifacts/fingerprint/hdf5.json
      - artifacts/metadata/manifest.jsonl
      - artifacts/codec
      - artifacts/alignment
    params: [dataset]
    outs: [artifacts/dataset]

  # On LibriSpeech alone, so that Kathleen can still show how a new speaker is learnt.
  train:
    cmd: valle train
    deps: [artifacts/fingerprint/train.json, artifacts/codec, artifacts/dataset]
    params: [model, train]
    outs: [artifacts/model, artifacts/training]

  # On all of the data, from those weights. Its model is base-en.
  final:
    wdir: final
    cmd:
      - mkdir -p artifacts && ln -sf ../../artifacts/metadata ../../artifacts/codec ../../artifacts/dataset artifacts
      - valle train
    deps: [../artifacts/model, ../artifacts/dataset]
    params: [model, train]
    outs: [artifacts/model, artifacts/training]
