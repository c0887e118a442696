"""Launching, coordinating and stopping the processes of a training job."""
