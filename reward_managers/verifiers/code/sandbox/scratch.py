"""Removes a scratch folder, whatever modes and depth a program left in it."""

import os


def remove(folder: str, parent: int | None = None) -> None:
    os.chmod(folder, 0o700, dir_fd=parent)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        for entry in list(os.scandir(fd)):
            if entry.is_dir(follow_symlinks=False):
                remove(entry.name, fd)
            else:
                os.unlink(entry.name, dir_fd=fd)
    finally:
        os.close(fd)
    os.rmdir(folder, dir_fd=parent)
