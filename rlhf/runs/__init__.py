"""Run directories: config, metrics, checkpoints, input fingerprints, migrations and reports."""
