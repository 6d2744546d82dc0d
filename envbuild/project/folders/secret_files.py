"""Which of a user's files are secrets, by their names and by what they hold."""

import json
import re
from pathlib import Path, PurePosixPath

from envbuild.common import limits, secret_values
from envbuild.common.urls import credentials_in
from envbuild.project.folders.recognition import SOURCE_SUFFIXES, head_of

# Where tools keep their logins. The name is enough.
_SECRET_PATH = re.compile(
    r"""/(
        \.env (\. (?!(.*\.)?(example|sample|template|tmpl|dist|defaults)$) [^/]+)? | \.envrc | [._]netrc
        | \.git-credentials | \.pypirc | \.npmrc | \.pgpass | \.s3cfg | \.boto | \.vault-token | \.dockercfg
        | \.htpasswd | \.databrickscfg | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]+\.(p12|pfx|keytab|kdbx|tfstate)
        | \.ssh | \.aws | \.azure | \.gnupg | \.kube | \.kaggle | kaggle\.json | \.docker/config\.json
        | \.config/(gcloud|gh|rclone) | \.?huggingface/(token|stored_tokens) | \.dvc/config\.local
        | \.streamlit/secrets\.toml
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
# What editors, file managers, git and people add to the name of a copy.
_COPY_MARK = re.compile(
    r"""^\#|^\.\#|^copy\ of\ |[\#~]$|\.~\d+~$|\.sw[a-p]$|\.un~$|\ ?\(\d+\)(?=\.|$)|-checkpoint(?=\.|$)
        | \ (-\ )?copy(\ \d+)?(?=\.|$) | \ \((another\ )?copy\)(?=\.|$)
        | [._-](bak|backup|bk|orig|old|new|save|saved|copy|prev|rej|tmp|temp|tar|t?gz|zip)\d*(?=\.|$)
        | [._ -]\d[\d_-]*$""",
    re.VERBOSE | re.IGNORECASE,
)
_TEMPLATE_NAME = re.compile(r"(?<![a-z])(example|sample|template|tmpl|tpl|dist|defaults?|j2|jinja2?)(?![a-z])")
_ENV_FILE_NAME = re.compile(r".*[._-]env|\.?env([._-].*)?|\.flaskenv|.*\.tfvars")
_NAMED_FOR_SECRETS = re.compile(r"(?<![a-z])(secrets?|credentials?|creds|passwords?|(api|access)[_-]?keys?)(?![a-z])")
_NAMED_FOR_ONE_SECRET = re.compile(r"(?<![a-z])(token|key|secret|passw(or)?d|apikey)(\.txt)?$")
_SETTINGS_SUFFIXES = (
    *("", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".config", ".properties", ".env"),
    *(".txt", ".tfvars"),
)
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".fish", ".ps1", ".bat")
_CODE_AND_DOCUMENT_SUFFIXES = (
    *SOURCE_SUFFIXES,
    *_SHELL_SUFFIXES,
    *(".pyi", ".ipynb", ".rs", ".go", ".java", ".js", ".ts", ".r", ".jl", ".lua", ".sbatch", ".slurm", ".md", ".rst"),
)
_DATA_SUFFIXES = (".jsonl", ".ndjson", ".tsv", ".csv", ".html", ".xml")
# Files that say where packages come from, and so may hold an index's login.
_INDEX_FILES = re.compile(
    r"pip\.(conf|ini)|\.?condarc|Pipfile(\.lock)?|(uv|poetry|pdm|pixi|pyproject|auth)\.(toml|lock)|setup\.cfg"
    r"|pylock(\.\w+)?\.toml|Dockerfile.*|.*\.[Dd]ockerfile|.*(requirements|constraints).*"
)
_REQUIREMENT_WITH_URL = re.compile(r"^ {0,8}(-|git\+|http\S+\.(whl|gz|zip)|[\w.\[\],-]{1,200} ?@ ?)", re.MULTILINE)
_PROFILE_KEY = re.compile(
    r"^\W?(torch|extends|indexes|find.links|packages|extensions|env|run|dependencies|channels)\W? ?:",
    re.MULTILINE | re.IGNORECASE,
)
# A quick search that spares most files the slow ones.
_SECRET_WORD = re.compile("pass|secret|key|token")
_MOST_COPY_MARKS = 4


def has_secret_name(path: Path) -> bool:
    """Whether a tool keeps its login under this name, or this is a copy of such a file or folder."""
    return any(_SECRET_PATH.search(f"{path.parent.as_posix()}/{name}") for name in _names_of(path.name))


def is_in_secret_folder(path: Path) -> bool:
    """Whether the path, or a folder above it, has a secret's name."""
    return any(has_secret_name(place) for place in (path, *path.parents))


class ScannedFile:
    """A file or folder, with its text if it has any."""

    def __init__(self, path: Path, head: bytes) -> None:
        self.path = path
        self.names = _names_of(path.name)
        self.suffix = PurePosixPath(self.names[-1].lower()).suffix
        self.is_code = path.suffix.lower() in _CODE_AND_DOCUMENT_SUFFIXES or head.startswith(b"#!")
        self.text = _text_of(path, head)

    @property
    def is_secret(self) -> bool:
        """Whether it must stay out of an image. Source code never must, whatever it holds."""
        if has_secret_name(self.path):
            return True
        if not self.text:
            return False
        if self._is_filled_in_secrets_file():
            return True
        return not self.is_code and (self._holds_key_or_token() or self._is_settings_with_secret())

    @property
    def is_code_with_secret(self) -> bool:
        return self.is_code and self._holds_key_or_token()

    @property
    def holds_index_login(self) -> bool:
        """Whether this is a requirements file, a profile or the like, with a password or a token in a URL."""
        is_yaml = self.suffix in (".yaml", ".yml")
        is_index_file = any(_INDEX_FILES.fullmatch(name) for name in self.names)
        if self.is_code or not (is_yaml or is_index_file or self.suffix in (".txt", ".in", ".pip")):
            return False
        text = self.text[: limits.TEXT_FILE_BYTES]
        lines = [line for line in text.splitlines() if "http" in line and credentials_in(line)]
        if not lines:
            return False
        if is_index_file:
            return True
        if is_yaml:
            return _PROFILE_KEY.search(text) is not None
        return any(_REQUIREMENT_WITH_URL.match(line.lstrip("# ")) for line in lines)

    @property
    def _is_template(self) -> bool:
        return _TEMPLATE_NAME.search(self.path.name.lower()) is not None

    def _holds_key_or_token(self) -> bool:
        # A data set that was gathered from the web may quote strangers' keys.
        if self.suffix in _DATA_SUFFIXES:
            return False
        if secret_values.holds_private_key(self.text):
            return True
        return len(self.text) <= limits.TEXT_FILE_BYTES and bool(secret_values.issued_tokens(self.text))

    def _is_filled_in_secrets_file(self) -> bool:
        """Whether its name says that it is for secrets, and it has real values. prod.env may well have none."""
        name = self.names[-1].lower()
        if self._is_template or len(self.text) > limits.TEXT_FILE_BYTES:
            return False
        if self.suffix == ".csv" and _NAMED_FOR_SECRETS.search(name):
            return "secret access key" in self.text.partition("\n")[0].lower()  # as AWS gives them out
        if self.is_code and self.suffix not in _SHELL_SUFFIXES:
            return False
        if _NAMED_FOR_ONE_SECRET.search(name) and len(self.text.split()) == 1:
            word = self.text.strip()
            return secret_values.looks_random(word) if "key" in name else secret_values.is_spelled_out(word)
        if _NAMED_FOR_SECRETS.search(name) and self.suffix in _SETTINGS_SUFFIXES and "{{" not in self.text:
            is_encrypted = "ENC[" in self.text or self.text.startswith("$ANSIBLE_VAULT")
            values = [value for _, value in secret_values.assignments(self.text)]
            return not is_encrypted and any(secret_values.is_spelled_out(value) for value in values)
        may_set_variables = self.suffix in (*_SETTINGS_SUFFIXES, *_SHELL_SUFFIXES)
        if (may_set_variables and _NAMED_FOR_SECRETS.search(name)) or _ENV_FILE_NAME.fullmatch(name):
            return self._sets_a_secret_variable()
        return False

    def _sets_a_secret_variable(self) -> bool:
        if credentials_in(self.text):
            return True
        for name, value in secret_values.assignments(self.text):
            if secret_values.is_secret_name(name) and secret_values.is_spelled_out(value):
                return True
            if name.upper().endswith("KEY") and secret_values.looks_random(value):
                return True
        return False

    def _is_settings_with_secret(self) -> bool:
        """Whether ordinary settings hold a generated secret. `password: postgres` may be meant for everyone."""
        if self._is_template or self.suffix not in _SETTINGS_SUFFIXES or len(self.text) > limits.TEXT_FILE_BYTES:
            return False
        for line in self.text.splitlines():
            if _SECRET_WORD.search(line.lower()) is None:
                continue
            for name, value in secret_values.assignments(line):
                if secret_values.is_surely_secret_name(name) and secret_values.looks_random(value):
                    return True
        return False


def _names_of(name: str) -> list[str]:
    """The name, and then those of the files that it may be a copy of. The last has no mark of a copy."""
    names = [name]
    if re.fullmatch(r"\..+\.(sw[a-p]|un~)", name):  # vim hides its copy behind a dot, if the name has none
        original = name.rpartition(".")[0]
        names += [original, original[1:]]
    for _ in range(_MOST_COPY_MARKS):
        shorter = _COPY_MARK.sub("", names[-1], count=1)
        if shorter in ("", names[-1]):
            break
        names.append(shorter)
    return names


def _text_of(path: Path, head: bytes) -> str:
    """The start of a text file, in any Unicode encoding. Empty for other files, apart from vim's copies of text."""
    if head.startswith(b"b0VIM"):
        return head_of(path, limits.SCANNED_BYTES).decode("utf-8", "replace").replace("\0", "\n")
    encoding = json.detect_encoding(head)
    if not head or "\0" in head.decode(encoding, "replace"):
        return ""
    return head_of(path, limits.SCANNED_BYTES).decode(encoding, "replace").lstrip("\ufeff")
