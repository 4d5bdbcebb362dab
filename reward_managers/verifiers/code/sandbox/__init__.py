"""What runs in the sandbox's own interpreter.

That interpreter loads this folder as a package by itself, so modules here import only the standard library and,
relatively, each other.

Each test is a fork of a supervisor, which starts with an environment of its own and never reads a program, an input or
an output. The fork confines itself before it reads the program: Landlock holds its files, seccomp its network and
processes, rlimits its memory and output, and the supervisor its time, threads and 64 new files. A program dies with its
supervisor, and the supervisor with the trainer, even after `kill -9`.
"""
