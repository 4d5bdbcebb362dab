"""`num_examine`: shows a few scored samples of each source."""

import re
from collections import Counter
from collections.abc import Mapping

from reward_managers.types import Extra, Sample

# Model text must not drive the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Examiner:
    def __init__(self, per_source: int) -> None:
        self._per_source = per_source
        self._seen: Counter[str] = Counter()

    def wants(self, sample: Sample) -> bool:
        self._seen[sample.data_source] += 1
        return self._seen[sample.data_source] <= self._per_source


def show(sample: Sample, prompt: str, info: Mapping[str, Extra]) -> None:
    """Printed, not logged: the user asked to see this, and a Ray worker drops log lines below warnings."""
    fields = {"prompt": prompt, "response": sample.response, "ground_truth": sample.ground_truth, **info}
    text = "\n".join(f"[{name}] {value}" for name, value in fields.items())
    print(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], text), flush=True)
