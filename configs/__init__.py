"""The Hydra groups, importable so that they ship in the wheel."""
