"""Recognising the headers and names by which clinics identify patients and lesions."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import Literal

from gpuskin.io.naming import loose_key
from gpuskin.io.sheets import is_blank

# "uncertain" is for headers such as `case` or `ID`, which need not identify anyone.
Kind = Literal["patient", "lesion", "uncertain"]

_PATIENT = (
    "patient(?:en|in|e)?|pa[cz]i?ente?|pacjent|potilas|pat|ptn?t?|u?subj(?:ect|ekt)?|sub|su[jg]eto?"
    "|soggetto|participante?|teilnehmer|proband(?:en)?|person[ae]?|individual|volunteer|donor"
    "|пациент|患者|病人|환자"
)
_LESION = "l(?:a|ae|e)sion[es]?|lesao|les|mole|na?evus|tumou?r"
_UNCERTAIN = "case|caso|fall|client|specimen|biopsy|sample"
# These identify a patient only with a word such as "number" after them.
_REGISTER = "hospital|nhs|chart|record|study|screening|enroll?ment|randomi[sz]ation|accession"
_NUMBER = (
    "u?u?id|ident(?:if[a-z]+)?|no?|nr|num(?:ber|mer|ero)?|code|codigo|codice|key|ref(?:erence)?|idx"
    "|index|name|nom|nombre|nome|initials|pseudonym|hash|kennung|folder|#|编号|番号|号"
)
_ALONE = (
    "mrn|pid|ptid|ssn|nhi|urn|ipp|id|code|pseudonym|initials|surname|(?:full|last|family)? ?name"
)
_FILLERS = re.compile(
    r"\b(of|the|de|del|du|da|do|s|anon[a-z]*|pseudo|pseudonymi[sz]ed|deid[a-z]*|unique|hashed)\b"
)
# What folders are named for, other than patients.
_DIAGNOSES = (
    "benign|malignant|mel(?:anom[a-z]*)?|na?ev(?:us|i)|nv|bcc|scc|akiec|ak|bkl|df|vasc|sk"
    "|kerato[a-z]*|carcinoma|normal|healthy|controls?|positive|negative|class|dx|diagnos[a-z]*"
)
_SOURCES = (
    "[a-z]*[ck]lini[ckq][a-z]*|h(?:os|o)pital|cent(?:er|re|ro)|zentrum|site|uni(?:versit[a-z]*)?"
    "|institut[a-z]*|practice|praxis|source|city|country|dataset|cohort|batch|camera|device"
    "|train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|split|fold|visit|baseline|follow ?up|week"
    "|month|year|isic|ham|ph 2|dermoscop[a-z]*"
)
_GENERIC = "images?|img|photos?|pictures?|data|originals?|(?:mirror|flipp|rotat|resiz|augment)ed"
_UNKNOWN = re.compile(r"unknown|unk|none|missing|not \w+|no id|anonym\w*|tbd|-1|\?+|\.")
# Under an unclear header, fewer different codes than this are categories, such as stages.
MIN_CODES = 6
SAMPLED_CODES = 200


def _words(text: str) -> str:
    """Return ``patient id 3`` for ``PatientID_3``, without accents."""
    text = "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", text))
    return " ".join(re.findall(r"[^\W\d_]+|\d+|#", text.casefold()))


def _has(pattern: str, words: str) -> bool:
    return re.search(rf"(?<!\S)(?:{pattern})(?!\S)", words) is not None


def identity(cell: str | None) -> str | None:
    """Return what all spellings of one identifier share, or None if the cell names no one."""
    if cell is None or is_blank(cell) or _UNKNOWN.fullmatch(text := loose_key(cell)):
        return None
    # P-01 and p1 are one patient. The separator in 1-12 and 11-2 has to stay.
    return " ".join(word.lstrip("0") or "0" for word in _words(text).split()) or text


def kind_of_header(header: str) -> Kind | None:
    """Return what a column identifies, as for ``Patient No.`` but not for ``patient_age``."""
    words = " ".join(_FILLERS.sub("", _words(re.sub("[°º]", "o ", header))).split())
    if re.match("(number|no|nr) of ", _words(header)):  # That is a count.
        return None
    nouns: dict[Kind, str] = {"patient": _PATIENT, "lesion": _LESION, "uncertain": _UNCERTAIN}
    for kind, noun in nouns.items():
        numbered = rf"(?:{noun}) ?(?:{_NUMBER})|(?:{_NUMBER}) ?(?:{noun})"
        if re.fullmatch(rf"(?:(?:{_REGISTER}) )?(?:{noun})s?", words) or _has(numbered, words):
            # A short word by itself may mean something else, as PT does a tumour's stage.
            return "uncertain" if len(words) <= 3 and words.isascii() else kind
    if re.fullmatch(_ALONE, words) or _has(rf"mrn|(?:{_REGISTER}) ?(?:{_NUMBER})", words):
        return "uncertain"
    return None


def kind_of_name(name: str) -> Kind | None:
    """Return what a folder's name or a cell identifies, as for ``P017`` or ``lesion_3``."""
    words = _words(name)
    if _has(
        rf"(?:{_PATIENT}|p|case|mrn|pid|id)(?: id| no| nr)? \d+|(?:patient|subject) \w+", words
    ):
        return "patient"
    return "lesion" if _has(r"(?:lesion|mole|les|l)(?: id)? \d+", words) else None


def kind_of_column(header: str, cells: Sequence[str | None]) -> Kind | None:
    """Return what a column identifies, by its header or else by cells such as ``P017``."""
    if kind := kind_of_header(header):
        return kind
    names = set(islice(dict.fromkeys(filter(None, cells)), SAMPLED_CODES))
    if len(names) < MIN_CODES:
        return None
    # A header such as `Patient in PACS` may be either; codes such as AB12 decide.
    coded = _has(f"{_PATIENT}|{_LESION}", _words(header)) and re.compile(r"[^\W\d]\D*\d|\d{4,}$")
    hits = sum(bool(kind_of_name(name) or (coded and coded.match(name))) for name in names)
    return "uncertain" if hits > len(names) / 2 else None


def patient_in_file_name(stem: str) -> str | None:
    """Return ``p 17`` for ``P017_back`` or ``p17-2``."""
    found = re.match(rf"(?:{_PATIENT}|p) \d+(?= )", _words(stem))
    return found and identity(found[0])


def names_no_patient(name: str) -> bool:
    """Tell whether a folder's name or a header is that of a class, a clinic, a split or a visit."""
    words = _words(name)
    return _has(f"{_DIAGNOSES}|{_SOURCES}", words) or re.fullmatch(_GENERIC, words) is not None
