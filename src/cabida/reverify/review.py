"""Reads a contract's sources, asks a model about each, and keeps what code can confirm."""

import asyncio
from collections import defaultdict

from cabida.client.async_client import Cabida
from cabida.clock import today
from cabida.config.contract_files import read_contract_text
from cabida.contracts import Contract
from cabida.contracts.terms import Rule, Source
from cabida.core.errors import ConfigError, UpstreamError
from cabida.reverify.evidence import combine_reviews, normalise_text, review_claim
from cabida.reverify.proposal import Proposal, Review, SourceReport, contract_file, require_own
from cabida.reverify.questions import ask_about, search
from cabida.reverify.revision import revise
from cabida.reverify.sources import SourceError, read_source


async def propose(
    cabida: Cabida, contract: Contract, *, model: str | None = None, search_model: str | None = None
) -> Proposal:
    """Check every rule but the house rules against its source. Nothing is written."""
    require_own(contract)
    path = contract_file(contract)
    original = read_contract_text(path)
    terms = Contract.parse(original, name=contract.name, path=contract.path).terms
    rules = {number: rule for number, rule in enumerate(terms.rules, 1) if not rule.house_rule}
    asked = [
        (source, citing)
        for source in terms.sources
        if source.location and (citing := _select_rules(source, rules))
    ]
    if not asked:
        raise ConfigError(
            f"{path} has no source to hold its rules against. List pages or files under `sources:`."
        )

    reports: list[SourceReport] = []
    said: defaultdict[int, list[Review]] = defaultdict(list)
    for source, citing in asked:
        places = [source.location or ""]
        if source.search:
            try:
                if search_model is None:
                    raise SourceError("no model was named for web search (--search-model)")
                cited = [other.url for other in terms.sources if other.url]
                places = await search(cabida, source.search, cited, search_model)
            except SourceError as why:
                reports.append(SourceReport(name=source.name, location=places[0], problem=str(why)))
                continue
        for place in places:
            try:
                text = await read_source(place, path.parent)
                claims, excerpted = await ask_about(cabida, text, citing, model)
            except SourceError as why:
                reports.append(SourceReport(name=source.name, location=place, problem=str(why)))
                continue
            reports.append(SourceReport(name=source.name, location=place, excerpted=excerpted))
            evidence = await asyncio.to_thread(normalise_text, text)
            for claim in claims:
                review = review_claim(
                    rules[claim.rule], claim.quotation, claim.limit, place, evidence
                )
                said[claim.rule].append(review)
    if all(report.problem for report in reports):
        problems = "; ".join(f"{report.location}: {report.problem}" for report in reports)
        raise UpstreamError(f"No source could be used. {problems.rstrip('.')}.")

    made = today()
    verdicts = {number: combine_reviews(rule, said[number]) for number, rule in rules.items()}
    revised, reviews = await asyncio.to_thread(revise, original, verdicts, made)
    return Proposal(
        contract=path.name,
        made=made,
        sources=tuple(reports),
        reviews=tuple(reviews.values()),
        original=original,
        revised=revised,
    )


def _select_rules(source: Source, rules: dict[int, Rule]) -> dict[int, Rule]:
    """Select the rules that cite this source, and those that cite no readable one."""
    return {
        number: rule
        for number, rule in rules.items()
        if rule.source in (source, None) or (rule.source and not rule.source.location)
    }
