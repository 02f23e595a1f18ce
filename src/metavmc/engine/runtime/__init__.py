"""What runs a job of any kind: its host, clock, checkpoints, memory and parts."""
