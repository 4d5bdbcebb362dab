"""What runs in the sandbox's own interpreter.

That interpreter loads this folder as a package by itself, so modules here import only the standard library and,
relatively, each other.
"""
