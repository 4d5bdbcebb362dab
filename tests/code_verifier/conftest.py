import pytest

from tests.support.code_grading import Grader


@pytest.fixture(scope="module")
def grade():
    with Grader() as grader:
        yield grader
