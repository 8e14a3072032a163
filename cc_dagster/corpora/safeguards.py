"""What a corpus's last build left out on purpose, which a forgotten flag must not bring back."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.exclusions import Exclusions

UNNAMED = ""  # the path of an exclusion file that only a lock file tells of


class Safeguards(NamedTuple):
    """A build's exclusion files and opt-outs. Each file's path has a sample of its hashes, as text."""

    exclusion_files: Sequence[tuple[str, str]] = ()
    opt_outs: str | None = None
    opt_out_agents: Sequence[str] = ()

    def lacking_in(self, later: "Safeguards", exclusions: Exclusions) -> Iterator[str]:
        """Those that a later build lacks, in words. A file may have been edited, or else moved."""
        paths = {path for path, _ in later.exclusion_files}
        for path, sample in self.exclusion_files:
            is_named = path in paths or UNNAMED in paths or (path == UNNAMED and paths)
            if path == UNNAMED and not is_named:
                yield "an exclusion file"
            elif not is_named and not exclusions.includes(Exclusions.from_text(sample)):
                yield f"--exclude {printable(path)}"
        agents = {agent.lower() for agent in later.opt_out_agents}
        forgotten = [agent for agent in self.opt_out_agents if agent.lower() not in agents]
        if self.opt_outs and not later.opt_outs:
            yield f"--opt-outs {self.opt_outs}"
        elif forgotten:
            yield f"{','.join(forgotten)} among --opt-out-agents"


def exclusion_files(paths: Sequence[str], exclusions: Exclusions) -> list[tuple[str, str]]:
    """What `Safeguards` holds of the files that these exclusions were read from."""
    return [
        (os.path.realpath(os.path.expanduser(path)), exclusions.sample_of_file(number).as_text())
        for number, path in enumerate(paths)
    ]


def refusal(name: str, lacking: Sequence[str]) -> InputError:
    return InputError(
        f"The last build of {name} had {' and '.join(lacking)}, so this one would bring back the pages that "
        "were left out. Give that again, or add --reset to build without it."
    )
