"""Clusters: Apptainer images and Slurm jobs."""
