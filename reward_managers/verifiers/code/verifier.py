from reward_managers.config import Settings
from reward_managers.types import Sample, Score
from reward_managers.verifiers.base import Runtime, Verifier


class CodeOptions(Settings):
    all_or_nothing: bool = False


class CodeVerifier(Verifier):
    def __init__(self, options: CodeOptions | None = None) -> None:
        self.options = options or CodeOptions()

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        raise NotImplementedError("the sandbox is not built yet")
