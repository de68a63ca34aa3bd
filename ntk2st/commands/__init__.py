"""The commands, and what they need: configs, processes, checkpoints and tracking."""
