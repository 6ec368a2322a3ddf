"""What a person asks for."""

from msgspec import Struct

from patchmesh_domain.agent.knowledge import SubmittedDocument
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.schema import ProjectSettings
from patchmesh_domain.spend.amounts import Quota
from patchmesh_domain.task.forge import ForgeOptions

MAX_TEXT_BYTES = 1_000_000


class LocalTerminal(Struct, frozen=True):
    """Present when the person works on the machine that runs the task."""

    variables: dict[str, str]  # PATH and the others that say which toolchains they use


class TaskRequest(Struct, frozen=True):
    text: str
    repo: str  # an absolute path, or a URL with no token in it
    base: str = "HEAD"
    base_name: str = ""  # how to tell the person where the task starts
    flags: ProjectSettings = ProjectSettings()
    sandbox: bool = True
    terminal: LocalTerminal | None = None
    dirty: bool = False  # the base is a snapshot of uncommitted work
    left_out: tuple[str, ...] = ()  # files whose uncommitted state the snapshot lacks
    review: str | None = None  # a person's commit, to be judged against the base
    docs: tuple[SubmittedDocument, ...] = ()
    github: ForgeOptions = ForgeOptions()
    # On a local mesh: the model servers that the submitter's own credentials lead to.
    endpoints: dict[str, str] = {}
    owner_daily_budget: float | None = None  # of the API token or NATS user that submitted it
    quota: Quota = Quota()

    @property
    def is_local(self) -> bool:
        return self.repo.startswith("/")

    @property
    def at_working_tree(self) -> bool:
        """Whether the repository's files are the person's own, and so speak for them."""
        return self.is_local and self.terminal is not None


def require_text(text: str, what: str) -> None:
    if not text.strip():
        raise UsageError(f"the {what} is empty; say what should change")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise UsageError(f"the {what} is not valid UTF-8") from None
    if size > MAX_TEXT_BYTES:
        raise UsageError(f"the {what} is over 1 MB; put long material in the repository instead")
