"""Turn a probe's findings into a change to the configuration, and say what it would refuse."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cabida.config.deployment_settings import MEASURED, WindowSetting
from cabida.config.key_edits import ConfigEdit, Keys, prepare_edit
from cabida.config.schema import Source
from cabida.core.admission import Envelope
from cabida.core.errors import ConfigError
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import build_snapshot
from cabida.pipeline.runner import Pipeline
from cabida.probe.posterior import KEPT_SHARE
from cabida.probe.report import EVIDENCE, ProbeReport
from cabida.store.records import Record
from cabida.store.tables import requests

RECENT_REQUESTS = 1000


@dataclass(frozen=True)
class ConfigChange:
    edit: ConfigEdit
    recent: int
    """The deployment's latest admitted requests."""
    refused: int
    """How many of them the new windows have no room for."""


def file_to_change(pipeline: Pipeline, deployment: Deployment) -> Path:
    config = pipeline.config
    if config.path is None or deployment.name not in config.deployments:
        raise ConfigError(
            f"--save needs {deployment.name!r} to be a deployment in the configuration. "
            "`cabida init` writes a first one."
        )
    return config.path


def propose_change(
    pipeline: Pipeline, deployment: Deployment, report: ProbeReport
) -> ConfigChange | None:
    """Prepare the edit that saves a probe's findings. None if it found nothing to add."""
    settings = _build_settings(
        report, deployment.settings.real_context_window, pipeline.config.source
    )
    if not settings:
        return None
    name = deployment.name
    stated = deployment.settings.served_context_window
    replaced = stated and ("deployments", name, "served_context_window") in settings
    unasked = not (deployment.engine.self_hosted or deployment.engine.hosted or deployment.heard_at)
    if stated and replaced and not stated.is_measured and unasked and not deployment.settings.model:
        # Its server will now be asked, and may list another model first.
        settings["deployments", name, "model"] = name
    edit = prepare_edit(file_to_change(pipeline, deployment), settings)
    column = requests.c
    changed = build_snapshot(
        name, edit.config.deployments[name], edit.config, deployment.snapshot.facts, {}
    )
    recent = pipeline.ledger.newest(
        column.deployment == name,
        column.purpose != "probe",
        column.verdict == "admitted",
        limit=RECENT_REQUESTS,
    )
    return ConfigChange(
        edit, len(recent), sum(_refuses(changed.envelope, record) for record in recent)
    )


def _refuses(envelope: Envelope, record: Record) -> bool:
    """Say whether a request would now be refused, even with its output cap lowered."""
    reserved = envelope.own_reserve(record.input_tokens or 0)
    limit, _ = envelope.input_limit(min(reserved, record.reserved_output or reserved))
    return limit is not None and (record.upper_bound or 0) > limit


def _says_more(stated: WindowSetting | None, report: ProbeReport) -> bool:
    """Say whether the stated window agrees with the probe's lower bound, and so should stay."""
    real = report.real
    if not (stated and real and real.status == "at_least" and real.low):
        return False
    return stated.tokens > real.low and stated.model in (None, report.model)


def _build_settings(
    report: ProbeReport, stated: WindowSetting | None, source: Source
) -> dict[Keys, Any]:
    served = report.served
    real = report.real
    common = {"verified_date": report.date, "source": MEASURED}
    common |= {"model": source.conceal(report.model.replace("${", "$${"))} if report.model else {}
    found: dict[str, dict[str, Any]] = {}
    if served.tokens and served.evidence:
        found["served_context_window"] = {
            "tokens": served.tokens,
            **common,
            "method": EVIDENCE[served.evidence],
            "interval": [served.low, served.high],
        }
    if real and real.low and not _says_more(stated, report):
        found["real_context_window"] = {
            "tokens": real.low,
            **({"at_least": True} if real.status == "at_least" else {}),
            **common,
            "task": report.task,
            "method": f"adaptive search for {KEPT_SHARE:.0%} of short-input accuracy, 90% interval",
            "interval": [real.low, real.high],
            "curve": [[point.tokens, point.accuracy] for point in real.curve],
        }
    return {("deployments", report.deployment, key): value for key, value in found.items()}
