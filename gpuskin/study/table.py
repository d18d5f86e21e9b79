"""A study's results as a whole: ``results.csv``, the summary's counts, and the page's rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpuskin.io.naming import key
from gpuskin.report.study import Entry
from gpuskin.study.items import REPORT, RESULTS, Request, Result, Summary
from gpuskin.study.run import for_page

MAX_WARNINGS = 100


def _warnings(result: Result) -> Sequence[str]:
    if result.status == "stale":
        return [f"is out of date: {result.item.stale}"]
    return () if result.item.excluded else result.outcome.warnings


def _figures(result: Result) -> Summary:
    return dict(result.figures) if result.status == "ok" else {}


def results_table(results: Sequence[Result]) -> tuple[list[str], list[list[object]]]:
    """Return the header and the rows of ``results.csv``."""
    front = ["input", "status", "error"]
    figures = list({name: None for result in results for name in _figures(result)})
    taken = {key(name) for name in (*front, *figures, "warnings")}
    subjects = [name for result in results[:1] for name in result.item.subject]
    rows: list[list[object]] = [
        [
            *(result.item.typed, result.status, result.error),
            *map(result.item.subject.get, subjects),
            *map(_figures(result).get, figures),
            " | ".join(_warnings(result)),
        ]
        for result in results
    ]
    named = (f"sheet_{name}" if key(name) in taken else name for name in subjects)
    return [*front, *named, *figures, "warnings"], rows


def summarise(summary: Summary, results: Sequence[Result]) -> None:
    """Count the results, gather their warnings, and add up this run's time in each stage."""
    counts = Counter(result.status for result in results)
    done = [result for result in results if result.status == "ok"]
    summary["succeeded"], summary["failed"] = counts["ok"], counts["failed"]
    summary["skipped"] = sum(result.skipped for result in done)
    summary |= {status: counts[status] for status in ("stale", "excluded") if counts[status]}
    warnings = [f"{one.item.name}: {text}" for one in results for text in _warnings(one)]
    summary["warnings"] += warnings[:MAX_WARNINGS]
    if len(warnings) > MAX_WARNINGS:
        summary["warnings"].append(f"{len(warnings) - MAX_WARNINGS} more are in {RESULTS}")
    libraries: dict[str, set[str]] = defaultdict(set)
    seconds: dict[str, float] = defaultdict(float)
    for result in done:
        for stage, names in result.outcome.libraries.items():
            libraries[stage].add(names)
        for stage, spent in result.outcome.seconds.items():
            seconds[stage] += 0 if result.skipped else spent
    summary["stage_seconds"] |= {stage: round(spent, 3) for stage, spent in seconds.items()}
    summary["libraries"] |= {stage: "; ".join(sorted(one)) for stage, one in libraries.items()}


def entry_of(result: Result, request: Request) -> Entry:
    """Return a result's row on the review page."""

    def fitness(name: str) -> tuple[bool, int]:
        return not name.endswith(REPORT), name.count("/")

    return Entry(
        name=result.item.name,
        path=result.item.label,
        result=min(result.written, key=fitness, default=None),
        status=result.status,
        notes=for_page(request, [*filter(None, [result.error]), *_warnings(result)]),
        figures=_figures(result),
        subject=result.item.subject,
        thumbnails=result.outcome.extras.get("thumbnails", ()),
    )
