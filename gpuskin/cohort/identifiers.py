"""Recognising the headers and names by which clinics identify patients and lesions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from statistics import median
from typing import Literal

from gpuskin.io.naming import loose_key
from gpuskin.io.sheets import is_blank

# A cell for each image, or None.
Cells = Sequence[str | None]
# "uncertain" is for headers such as `case` or `ID`, which need not identify anyone.
Kind = Literal["patient", "lesion", "uncertain"]

_PATIENT = (
    "patient(?:en|in|e)?|pa[cz]i?ente?|pacjent|potilas|pat|ptn?t?|u?subj(?:ect|ekt)?|sub|su[jg]eto?"
    "|soggetto|participante?|teilnehmer|proband(?:en)?|person[ae]?|individual|volunteer|donor"
    "|pasient|hasta|пациента?|患者|病人|환자"
)
_LESION = "l(?:a|ae|e)sion[es]?|lesao|les|mole|na?evus|tumou?r"
_UNCERTAIN = "case|caso|fall|client|specimen|biopsy|sample"
# These identify a patient only beside a word such as "number".
_REGISTER = (
    "hospital|nhs|chart|record|study|screening|enroll?ment|randomi[sz]ation|accession|dossier"
    "|historia|prontuario|cartella"
)
_NUMBER = (
    "u?u?id|ident(?:if[a-z]+)?|no?|nr|num(?:ber|mer|ero)?|code|codigo|codice|key|ref(?:erence)?|idx"
    "|index|name|nom|nombre|nome|initials|pseudonym|hash|kennung|folder|#|номер|编号|番号|号"
)
# These need no other word.
_ALONE = (
    "mrn|pid|ptid|ssn|nhi|nhc|urn|ipp|id|code|pseudonym|initials|surname"
    "|(?:full|last|family)? ?name"
)
# Words that are ignored in a header.
_FILLERS = re.compile(
    r"\b(of|the|de|del|du|da|do|s|anon[a-z]*|pseudo|pseudonymi[sz]ed|deid[a-z]*|unique|hashed)\b"
)
# What folders are named for, other than patients.
_DIAGNOSES = (
    "benign|malignant|mel(?:anom[a-z]*)?|na?ev(?:us|i)|nv|bcc|scc|akiec|ak|bkl|df|vasc|sk"
    "|kerato[a-z]*|carcinoma|normal|healthy|controls?|positive|negative|class|dx|diagnos[a-z]*"
    "|histo(?:log|path)[a-z]*|patholog[a-z]*|befund|icd|subtype"
)
_SOURCES = (
    "[a-z]*[ck]lini[ckq][a-z]*|h(?:os|o)pital|cent(?:er|re|ro)|zentrum|site|uni(?:versit[a-z]*)?"
    "|institut[a-z]*|practice|praxis|source|city|country|dataset|cohort|batch|camera|device"
    "|train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|split|fold|visit|baseline|follow ?up|week"
    "|month|year|part|phase|archive|isic|ham|ph 2|dermoscop[a-z]*"
)
_BODY = (
    "head|face|scalp|neck|trunk|torso|back|chest|abdomen|arms?|hands?|legs?|foot|feet|acral"
    "|extremit[a-z]*"
)
# What columns measure or describe, other than the diagnosis and the clinic.
_TRAITS = (
    "ages?|alter|edad|eta|idade|leeftijd|birth[a-z]*|dob|dates?|datum|fecha|size|diameter|width"
    "|height|area|thickness|breslow|mm|score|count|type|locali[sz]ation|location|anatom[a-z]*"
)
_GENERIC = "images?|img|photos?|pictures?|data|originals?|(?:mirror|flipp|rotat|resiz|augment)ed"
_CODE = re.compile(r"[^\W\d]\D*\d|\d{4,}$")
_UNKNOWN = re.compile(
    r"unknown|unk|unbekannt|inconnue?|desconocid[oa]|k\. ?a\.?|none|missing|not \w+|no id"
    r"|anonym[a-z]*|tbd|-1|\?+|\."
)
# What stands before a patient's number, as in P017 or `Case No 4`.
_PREFIX = f"(?:{_PATIENT}|p|case|mrn|pid|id)(?: id| no| nr)? "
# Under an unclear header, fewer different codes than this are categories, such as stages.
MIN_CODES = 6
# So are fewer than twice as many, if one of them has more than this share of the images.
CATEGORY_SHARE = 1 / 4
# The median patient has at most this many images.
PATIENTS_IMAGES = 20
SAMPLED_CODES = 200
# A code is looked for in this many pieces at each end of a name.
MAX_PIECES = 4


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
    # `Patient 1`, `P-01` and `1` match, as do `943 476` and `943476`. `1-12` and `11-2` do not.
    words = re.sub(rf"^{_PREFIX}(?=\d)|(?<=\d{{3}}) (?=\d{{3}})|(?<=\D) (?=\D)", "", _words(text))
    return " ".join(word.lstrip("0") or "0" for word in words.split()) or text


def identities(cells: Cells) -> list[str | None]:
    """Return the `identity` of each cell."""
    known = {cell: identity(cell) for cell in set(cells)}
    return [known[cell] for cell in cells]


def pieces(text: str | None) -> list[str]:
    """Return the pieces of a name that could be a patient's code.

    Every name gives the same number of pieces, some of them empty, so they line up as columns.
    """
    words, fields = _words(text or "").split(), re.findall(r"[^\W_]+", text or "")
    found = [" ".join(words[:-1])]
    for n in range(1, MAX_PIECES + 1):
        found.append(" ".join(words[:n]))
        found += [fields[n - 1], fields[-n]] if n <= len(fields) else ["", ""]
    return found


def is_date(name: str) -> bool:
    """Tell whether a name holds a date, as ``2024-01-31`` or ``31.1.2024`` does."""
    return _has(r"(?:19|20)\d\d(?: \d\d? \d\d?|\d{4})|\d\d? \d\d? (?:19|20)\d\d", _words(name))


def kind_of_header(header: str) -> Kind | None:
    """Return what a column identifies, as for ``Patient No.`` but not for ``patient_age``."""
    words = " ".join(_FILLERS.sub("", _words(re.sub("[°º]", "o ", header))).split())
    if re.match("(number|no|nr) of |(lesions|moles)$", _words(header)):  # That is a count.
        return None
    nouns: dict[Kind, str] = {"patient": _PATIENT, "lesion": _LESION, "uncertain": _UNCERTAIN}
    for kind, noun in nouns.items():
        numbered = rf"(?:{noun}) ?(?:{_NUMBER})|(?:{_NUMBER}) ?(?:{noun})"
        if re.fullmatch(rf"(?:(?:{_REGISTER}) )?(?:{noun})s?", words) or _has(numbered, words):
            # An abbreviation by itself may mean something else: PT is also a tumour's stage.
            return "uncertain" if len(words) <= 3 and words.isascii() else kind
    registered = _has(rf"mrn|(?:{_REGISTER}) ?(?:{_NUMBER})|(?:{_NUMBER}) (?:{_REGISTER})", words)
    return "uncertain" if registered or re.fullmatch(_ALONE, words) else None


def kind_of_name(name: str) -> Kind | None:
    """Return what a folder's name or a cell identifies, as for ``P017`` or ``lesion_3``."""
    words = _words(name)
    if _has(rf"{_PREFIX}\d+|(?:patient|subject) \w+", words):
        return "patient"
    return "lesion" if _has(r"(?:lesion|mole|les|l)(?: id)? \d+", words) else None


def kind_of_column(header: str, cells: Cells) -> Kind | None:
    """Return what a column identifies, by its header or else by cells such as ``P017``."""
    if kind := kind_of_header(header):
        return kind
    names = set(islice(dict.fromkeys(filter(None, cells)), SAMPLED_CODES))
    if len(names) < MIN_CODES or names_a_trait(header):
        return None
    # Under a header such as `Patient in PACS`, any code such as AB12 or 20417 will do.
    any_code = _has(f"{_PATIENT}|{_LESION}", _words(header))
    hits = [name for name in names if kind_of_name(name) or (any_code and _CODE.match(name))]
    return "uncertain" if len(hits) > len(names) / 2 else None


def is_category(codes: Cells) -> bool:
    """Tell whether a column has too few values, or too common ones, to identify anyone."""
    sizes = Counter(filter(None, codes)).values()
    largest = max(sizes, default=len(codes))
    return len(sizes) < 2 * MIN_CODES and largest > CATEGORY_SHARE * len(codes)


def is_patient_sized(codes: Cells) -> bool:
    """Tell whether a column's values have as few images each as patients have."""
    sizes = Counter(filter(None, codes)).values()
    return bool(sizes) and median(sizes) <= PATIENTS_IMAGES


def patient_in_file_name(stem: str) -> str | None:
    """Return ``17`` for ``P017``, ``case17_back`` or ``2024-p17-2``."""
    found = re.search(rf"(?<!\S){_PREFIX}(\d+)", _words(stem))
    return identity(found[1]) if found else None


def names_a_trait(header: str) -> bool:
    """Tell whether a header is that of an age, a date, a size, a site or the like."""
    return _has(_TRAITS, _words(header))


def is_only_a_class_or_source(name: str) -> bool:
    """Tell whether a name is such as ``melanoma`` or ``train images``, and has no other word."""
    return (
        re.fullmatch(f"(?:(?:{_DIAGNOSES}|{_SOURCES}|{_GENERIC})(?: |$))+", _words(name))
        is not None
    )


def are_classes_or_sources(cells: Cells) -> bool:
    """Tell whether most values are such as ``blue nevus`` or ``Clinic A``, without a number."""
    names = list(islice(dict.fromkeys(filter(None, cells)), SAMPLED_CODES))
    plain = [name for name in names if names_no_patient(name) and not re.search(r"\d", name)]
    return len(plain) > len(names) / 2


def names_no_patient(name: str) -> bool:
    """Tell whether a folder's name or a header is that of a class, clinic, split, visit or limb."""
    words = _words(name)
    return _has(f"{_DIAGNOSES}|{_SOURCES}|{_BODY}", words) or bool(re.fullmatch(_GENERIC, words))
