"""Lets verl's unmodified trainer run on a CPU.

Select it with `VERL_PLATFORM=cpu VERL_USE_EXTERNAL_MODULES=recipes.cpu_backend.device` and `rollout.name=cpu`.
"""
