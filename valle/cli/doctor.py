"""valle doctor"""

from valle.errors import ValleError
from valle.redaction import printable


def doctor() -> None:
    """Check the installation, the GPUs, the judges and the services.

    In a project folder, it checks what its params.yaml needs.
    """
    from valle.project.doctor import Verdict, examine

    faults = []
    for finding in examine():
        print(printable(f"{finding.verdict:9}{finding.subject:14}{finding.detail}"), flush=True)
        faults += [finding.subject] * (finding.verdict is Verdict.FAULT)
    if faults:
        raise ValleError(f"`dvc repro` would fail. Mend what is marked above: {', '.join(faults)}.")
