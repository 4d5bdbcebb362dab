"""The module that `reward_manager=naive` points verl to."""

from reward_managers.integrations.verl.selection import manager_class


def __getattr__(name: str) -> type:
    return manager_class("naive", name)
