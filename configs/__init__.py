"""Presets, W&B sweep files and the SLURM script."""
