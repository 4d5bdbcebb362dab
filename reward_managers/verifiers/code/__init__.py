"""Grades a program by running its tests in a sandbox."""

COLUMNS = (
    "entry_point", "import_prefix", "prefix", "test_imports", "test_setup_code", "fn_name", "func_name",
    "private_test_cases", "private_tests", "generated_checker", "time_limit", "memory_limit", "input_mode",
    "interaction_format", "checker", "interactor", "memory_limit_bytes", "programming_language", "tolerance", "atol",
    "rtol",
)  # fmt: skip
"""What a ground truth may leave to columns of its own, which arrive in `extra_info`."""
