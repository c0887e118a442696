# `valle up` and `valle deploy` register these. docs/operations.md of valle's repository says more.
name: valle

definitions:
  gpu: &gpu
    name: valle-gpu  # made with a limit of one run at a time
    job_variables:
      env:
        # A run that misses three heartbeats counts as lost, and is started again.
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"

deployments:
  - name: nightly
    entrypoint: flows/retrain.py:retrain
    work_pool: *gpu
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - name: manual
    entrypoint: flows/train.py:train
    work_pool: *gpu

  - name: manual
    entrypoint: flows/evaluate.py:evaluate
    work_pool: *gpu

  - name: manual
    entrypoint: flows/sweep.py:sweep
    work_pool: *gpu

  - name: manual
    entrypoint: flows/finetune.py:finetune
    work_pool: *gpu
